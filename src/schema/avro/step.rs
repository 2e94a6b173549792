//! Moves past the usual field, a short scalar that may be null, with few loads and no stores.
//!
//! It never refuses anything. Where it gives up, the general walk reads the same field.

use super::op::Op;
use crate::schema::binary;

#[derive(Copy, Clone)]
pub struct Step {
    op: Op,
    /// For a union of null and `op`, the byte that names each.
    tags: Option<(u8, u8)>,
}

impl Step {
    pub fn of(op: Op, unions: &[Box<[Op]>]) -> Self {
        let branches = match op {
            Op::Union(index) => &*unions[index as usize],
            _ => &[],
        };
        let (op, tags) = match *branches {
            [Op::Empty, other] => (other, Some((0, 2))),
            [other, Op::Empty] => (other, Some((2, 0))),
            _ => (op, None),
        };
        Self { op, tags }
    }

    /// What follows the field, if it is plainly valid.
    #[inline(always)]
    pub fn past(self, mut rest: &[u8]) -> Option<&[u8]> {
        if let Some((null, present)) = self.tags {
            match *rest.split_off_first()? {
                tag if tag == null => return Some(rest),
                tag if tag == present => {}
                _ => return None,
            }
        }
        let is_valid = match self.op {
            Op::Long => binary::skips_short_varint(&mut rest, 9),
            // Four bytes hold 28 bits.
            Op::Int => binary::skips_short_varint(&mut rest, 4),
            Op::Boolean => *rest.split_off_first()? <= 1,
            Op::Fixed(size) => rest.split_off(..size as usize).is_some(),
            Op::Bytes => {
                let length = short_length(&mut rest)?;
                rest.split_off(..length).is_some()
            }
            Op::String => {
                let length = short_length(&mut rest)?;
                binary::skip_text(&mut rest, length).is_ok()
            }
            _ => false,
        };
        is_valid.then_some(rest)
    }
}

/// A length that takes one byte, and is not negative.
#[inline(always)]
fn short_length(rest: &mut &[u8]) -> Option<usize> {
    let byte = *rest.split_off_first()?;
    (byte & 0x81 == 0).then_some(usize::from(byte >> 1))
}
