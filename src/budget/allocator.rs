//! Keeps resident memory near the budget, without asking the kernel for new pages at each frame.

use bytes::BytesMut;
use parking_lot::Mutex;

use super::ORDINARY_BYTES;

const MAX_SPARE_BYTES: usize = 8 << 20;

/// Left alone, glibc learns to keep freed buffers of up to 32 MiB, in an arena for each thread, and
/// the same bytes are then paid for several times over.
pub fn tune_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code)]
    // SAFETY: `mallopt` takes the allocator's own lock, and only sets thresholds.
    unsafe {
        // Ordinary frames are reused and not mapped.
        libc::mallopt(libc::M_MMAP_THRESHOLD, ORDINARY_BYTES as i32);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_ARENA_MAX, 2);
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
            each_bytes: (pool_bytes / 12).min(MAX_SPARE_BYTES),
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
        BytesMut::with_capacity(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
