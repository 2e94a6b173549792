//! Keeps resident memory near the budget, without asking the kernel for new pages at each frame.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use bytes::BytesMut;
use parking_lot::Mutex;

use super::ORDINARY_BYTES;

const MAX_SPARE_BYTES: usize = 8 << 20;
const MAX_BYTES_BETWEEN_TRIMS: usize = 2 << 20;

/// Left alone, glibc learns to keep freed buffers of up to 32 MiB, in an arena for each thread, and
/// the same bytes are then paid for several times over.
pub fn tune_allocator() {
    // Ordinary frames are reused and not mapped.
    set_thresholds(ORDINARY_BYTES as i32, 4 << 20, 2);
}

/// For a command whose threads allocate all the time. They share no arena, and the room for an
/// inflated batch is reused.
pub fn tune_allocator_for_speed() {
    set_thresholds(8 << 20, 16 << 20, 16);
}

fn set_thresholds(_mapped_bytes: i32, _trimmed_bytes: i32, _arenas: i32) {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code)]
    // SAFETY: `mallopt` takes the allocator's own lock, and only sets thresholds.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, _mapped_bytes);
        libc::mallopt(libc::M_TRIM_THRESHOLD, _trimmed_bytes);
        libc::mallopt(libc::M_ARENA_MAX, _arenas);
    }
}

/// Asks for huge pages under a buffer that is about to be filled. A large one is mapped anew each
/// time, and a fault for every 4 KiB then costs more than filling it does.
pub fn prefer_huge_pages<T>(_buffer: &mut [T]) {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        const HUGE_PAGE_BYTES: usize = 2 << 20;
        let (bytes, start) = (size_of_val(_buffer), _buffer.as_mut_ptr().cast::<u8>());
        let skipped = start.align_offset(HUGE_PAGE_BYTES);
        if let pages @ 1.. = bytes.saturating_sub(skipped) / HUGE_PAGE_BYTES {
            let first = start.wrapping_add(skipped).cast();
            #[expect(unsafe_code)]
            // SAFETY: the range lies inside the buffer, and this advice changes none of its bytes.
            unsafe {
                libc::madvise(first, pages * HUGE_PAGE_BYTES, libc::MADV_HUGEPAGE);
            }
        }
    }
}

/// Gives freed pages back to the kernel while a pool is under pressure.
///
/// glibc keeps the holes in its heaps resident. A hole serves neither another heap nor a frame that
/// is large enough to be mapped, so a burst that changes shape would be paid for twice.
pub struct Trimmer {
    /// With more than this free, even three copies of what is in use fit in the pool.
    calm_free_bytes: usize,
    step_bytes: usize,
    since_look_bytes: AtomicUsize,
    was_pressed: AtomicBool,
}

impl Trimmer {
    pub fn of(pool_bytes: usize) -> Self {
        Self {
            calm_free_bytes: pool_bytes - pool_bytes / 3,
            step_bytes: (pool_bytes / 16).min(MAX_BYTES_BETWEEN_TRIMS),
            since_look_bytes: AtomicUsize::new(0),
            was_pressed: AtomicBool::new(false),
        }
    }

    /// `bytes` have just been reserved, which leaves `free_bytes`.
    pub fn before_use(&self, bytes: usize, free_bytes: usize) {
        if self.is_due(bytes, free_bytes) {
            #[cfg(all(target_os = "linux", target_env = "gnu"))]
            #[expect(unsafe_code)]
            // SAFETY: `malloc_trim` takes the allocator's own locks, and touches only free memory.
            unsafe {
                libc::malloc_trim(0);
            }
        }
    }

    fn is_due(&self, bytes: usize, free_bytes: usize) -> bool {
        if self.since_look_bytes.fetch_add(bytes, Relaxed) + bytes < self.step_bytes {
            return false;
        }
        self.since_look_bytes.store(0, Relaxed);
        let is_pressed = free_bytes < self.calm_free_bytes;
        self.was_pressed.swap(is_pressed, Relaxed) || is_pressed
    }
}

/// Two buffers for frames that the allocator would map anew each time, which costs more than
/// copying them does. Neither is resident until it is used.
pub struct Spares {
    each_bytes: usize,
    /// Each is empty, and gets its room back once the frame that was read into it is gone.
    handles: Mutex<[BytesMut; 2]>,
}

impl Spares {
    pub fn beside(pool_bytes: usize) -> Self {
        Self {
            each_bytes: (pool_bytes / 10).min(MAX_SPARE_BYTES),
            handles: Mutex::default(),
        }
    }

    pub fn buffer(&self, bytes: usize) -> BytesMut {
        if (ORDINARY_BYTES..=self.each_bytes).contains(&bytes) {
            for handle in self.handles.lock().iter_mut() {
                if handle.capacity() == 0 {
                    *handle = BytesMut::with_capacity(1 + self.each_bytes);
                }
                // A handle keeps one byte, which tells it from one that was never allocated.
                if handle.try_reclaim(1 + self.each_bytes) {
                    return handle.split_off(1);
                }
            }
        }
        let mut buffer = BytesMut::with_capacity(bytes);
        prefer_huge_pages(buffer.spare_capacity_mut());
        buffer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_heap_is_trimmed_in_steps_under_pressure_and_once_after_it() {
        let trimmer = Trimmer::of(96 << 20);
        let trims = |free_mib: usize| {
            let due = (0..10).filter(|_| trimmer.is_due(1 << 20, free_mib << 20));
            due.count()
        };
        assert_eq!([90, 10, 90, 90].map(trims), [0, 5, 1, 0]);
    }

    #[test]
    fn a_spare_is_used_again_only_when_every_part_of_its_frame_is_gone() {
        let spares = Spares::beside(96 << 20);
        let frame = || {
            let mut buffer = spares.buffer(2 << 20);
            assert!(buffer.is_empty() && buffer.capacity() >= 2 << 20);
            buffer.extend_from_slice(b"frame");
            buffer.freeze()
        };
        let first = frame();
        let (place, part) = (first.as_ptr(), first.slice(1..));
        drop(first);
        let others = [frame(), frame()];
        assert!(others.iter().all(|it| it.as_ptr() != place));
        drop(part);
        assert_eq!(frame().as_ptr(), place);
    }
}
