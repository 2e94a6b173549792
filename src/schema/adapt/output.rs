//! Where an adapted payload goes: into memory, or only into a count of its length.

use protox::prost::encoding::encode_varint;

pub trait Output {
    fn put(&mut self, bytes: &[u8]);

    /// Whether it has counted `len` bytes in place of taking them.
    fn only_counts(&mut self, _len: usize) -> bool {
        false
    }

    fn put_varint(&mut self, number: u64) {
        const MAX_BYTES: usize = 10;
        let mut bytes = [0; MAX_BYTES];
        let mut rest = &mut bytes[..];
        encode_varint(number, &mut rest);
        let len = MAX_BYTES - rest.len();
        self.put(&bytes[..len]);
    }
}

impl Output for Vec<u8> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

#[derive(Default)]
pub struct Length(pub usize);

impl Output for Length {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.0 += bytes.len();
    }

    fn only_counts(&mut self, len: usize) -> bool {
        self.0 += len;
        true
    }
}
