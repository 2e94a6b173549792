//! Kafka's four codecs, each with a bound on its output.

use std::cell::RefCell;
use std::io::{self, BufWriter, Read, Write};

use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use zstd::zstd_safe::DCtx;

use super::Reader;

/// The Java client frames snappy as the xerial library does: this magic, then two versions.
const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
/// Output starts with room for a usual batch, since growing would copy it again and again.
const FIRST_ROOM_BYTES: usize = 1 << 20;
const BLOCK_BYTES: usize = 32 << 10;
/// `ZSTD_error_dstSize_tooSmall`, as the library returns it.
const ZSTD_OUTPUT_FULL: usize = 70usize.wrapping_neg();

thread_local! {
    /// Making one asks the processor what it can do, which is slow in a virtual machine.
    static ZSTD: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

#[derive(Debug, PartialEq, Eq)]
pub enum InflateError {
    TooLarge,
    Corrupt,
}

impl Codec {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// Decompresses `input`, allocating no more than `max_bytes` and one byte.
    pub fn inflate(self, input: &[u8], max_bytes: usize) -> Result<Vec<u8>, InflateError> {
        let mut out = Vec::with_capacity(max_bytes + 1);
        let mut read_all = |reader: &mut dyn Read| {
            reader
                .take(max_bytes as u64 + 1)
                .read_to_end(&mut out)
                .map_err(|_| InflateError::Corrupt)
        };
        match self {
            Self::None => read_all(&mut &*input)?,
            Self::Gzip => read_all(&mut flate2::bufread::MultiGzDecoder::new(input))?,
            Self::Lz4 => read_all(&mut FrameDecoder::new(input))?,
            Self::Snappy => inflate_snappy(input, &mut out, max_bytes)?,
            // In one call, since a streaming decoder would allocate the window that the frame
            // names.
            Self::Zstd => ZSTD
                .with_borrow_mut(|zstd| zstd.decompress(&mut out, input))
                .map_err(|code| match code {
                    ZSTD_OUTPUT_FULL => InflateError::TooLarge,
                    _ => InflateError::Corrupt,
                })?,
        };
        if out.len() > max_bytes {
            return Err(InflateError::TooLarge);
        }
        out.shrink_to_fit();
        Ok(out)
    }

    /// Compresses what `fill` writes. Gives up as soon as the output would pass `max_bytes`.
    pub fn deflate(
        self,
        max_bytes: usize,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Option<Vec<u8>> {
        let mut out = Capped {
            bytes: Vec::with_capacity(max_bytes.min(FIRST_ROOM_BYTES)),
            max_bytes,
        };
        self.deflate_into(&mut out, fill).ok()?;
        out.bytes.shrink_to_fit();
        Some(out.bytes)
    }

    fn deflate_into(
        self,
        out: &mut Capped,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        match self {
            Self::None => fill(out)?,
            Self::Gzip => {
                let encoder = flate2::write::GzEncoder::new(out, flate2::Compression::default());
                in_blocks(encoder, fill)?.finish()?;
            }
            Self::Snappy => {
                out.write_all(XERIAL_HEADER)?;
                in_blocks(XerialBlocks(out, snap::raw::Encoder::new()), fill)?;
            }
            Self::Lz4 => {
                let encoder = FrameEncoder::with_frame_info(
                    FrameInfo::new().block_size(BlockSize::Max64KB),
                    out,
                );
                in_blocks(encoder, fill)?.finish()?;
            }
            Self::Zstd => {
                in_blocks(
                    zstd::Encoder::new(out, zstd::DEFAULT_COMPRESSION_LEVEL)?,
                    fill,
                )?
                .finish()?;
            }
        }
        Ok(())
    }
}

/// Whether zstd, at its quickest level, makes no more than `max_bytes` of `input`. It keeps nothing.
pub fn compresses_to(input: &[u8], max_bytes: usize) -> bool {
    struct Room(usize);
    impl Write for Room {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 = (self.0.checked_sub(bytes.len())).ok_or(io::ErrorKind::StorageFull)?;
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    zstd::stream::copy_encode(input, Room(max_bytes), 1).is_ok()
}

/// Gathers a record's many small fields before they reach an encoder.
fn in_blocks<W: Write>(
    encoder: W,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<W> {
    let mut buffered = BufWriter::with_capacity(BLOCK_BYTES, encoder);
    fill(&mut buffered)?;
    buffered
        .into_inner()
        .map_err(io::IntoInnerError::into_error)
}

/// librdkafka and franz-go send one raw block; the Java client sends xerial's framing.
fn inflate_snappy(
    input: &[u8],
    out: &mut Vec<u8>,
    max_bytes: usize,
) -> Result<usize, InflateError> {
    let mut append = |block: &[u8]| {
        let start = out.len();
        let len = snap::raw::decompress_len(block).map_err(|_| InflateError::Corrupt)?;
        if len > max_bytes - start {
            return Err(InflateError::TooLarge);
        }
        out.resize(start + len, 0);
        snap::raw::Decoder::new()
            .decompress(block, &mut out[start..])
            .map_err(|_| InflateError::Corrupt)
    };
    let Some(blocks) = input
        .get(XERIAL_HEADER.len()..)
        .filter(|_| input.starts_with(&XERIAL_HEADER[..8]))
    else {
        return append(input);
    };
    let mut reader = Reader::new(blocks, false);
    while !reader.rest().is_empty() {
        append(
            reader
                .len()
                .and_then(|len| reader.take(len))
                .map_err(|_| InflateError::Corrupt)?,
        )?;
    }
    Ok(out.len())
}

struct XerialBlocks<'a>(&'a mut Capped, snap::raw::Encoder);

impl Write for XerialBlocks<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = &bytes[..bytes.len().min(BLOCK_BYTES)];
        let block = self.1.compress_vec(taken)?;
        self.0.write_all(&(block.len() as u32).to_be_bytes())?;
        self.0.write_all(&block)?;
        Ok(taken.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Capped {
    bytes: Vec<u8>,
    max_bytes: usize,
}

impl Write for Capped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.len() > self.max_bytes - self.bytes.len() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_codec_inflates_to_its_bound_and_no_further() {
        let text = b"the same row again ".repeat(10_000);
        for codec in Codec::ALL {
            let packed = codec
                .deflate(usize::MAX, |out| out.write_all(&text))
                .unwrap();
            assert_eq!(
                codec.inflate(&packed, text.len()).as_ref(),
                Ok(&text),
                "{codec:?}"
            );
            for bound in [10, text.len() - 1] {
                assert_eq!(
                    codec.inflate(&packed, bound),
                    Err(InflateError::TooLarge),
                    "{codec:?}"
                );
            }
            assert_eq!(
                codec.deflate(packed.len() - 1, |out| out.write_all(&text)),
                None,
                "{codec:?}"
            );
        }
    }

    #[test]
    fn snappy_is_read_with_and_without_framing() {
        let raw = snap::raw::Encoder::new().compress_vec(b"unframed").unwrap();
        assert_eq!(Codec::Snappy.inflate(&raw, 100).unwrap(), b"unframed");
    }

    #[test]
    fn garbage_is_corrupt_in_every_codec() {
        for codec in &Codec::ALL[1..] {
            assert_eq!(
                codec.inflate(b"\x09not compressed at all", 1000),
                Err(InflateError::Corrupt),
                "{codec:?}"
            );
        }
    }
}
