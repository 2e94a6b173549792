//! The two reads that Avro, Protobuf and their framings share. Each moves `rest` past what it read.

use super::Fault;

#[inline]
pub fn take<'a>(rest: &mut &'a [u8], length: usize) -> Result<&'a [u8], Box<Fault>> {
    rest.split_off(..length)
        .ok_or_else(|| Fault::mismatch("is cut short"))
}

#[inline]
pub fn varint(rest: &mut &[u8]) -> Result<u64, Box<Fault>> {
    match *rest {
        [byte @ ..0x80, after @ ..] => {
            *rest = after;
            Ok(u64::from(*byte))
        }
        _ => long_varint(rest),
    }
}

#[inline]
pub fn zigzag(rest: &mut &[u8]) -> Result<i64, Box<Fault>> {
    varint(rest).map(|bits| (bits >> 1) as i64 ^ -((bits & 1) as i64))
}

fn long_varint(rest: &mut &[u8]) -> Result<u64, Box<Fault>> {
    let mut value = 0;
    for (at, byte) in rest.iter().take(10).enumerate() {
        if at == 9 && *byte > 1 {
            return Err(Fault::mismatch("has a number of more than 64 bits"));
        }
        value |= u64::from(byte & 0x7f) << (7 * at);
        if *byte < 0x80 {
            *rest = &rest[at + 1..];
            return Ok(value);
        }
    }
    Err(Fault::mismatch("is cut short"))
}
