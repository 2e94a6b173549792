//! Checks Avro's binary encoding against a compiled schema.
//!
//! A valid payload is walked without allocating. Types that take no bytes are compiled away, so
//! every step consumes input or goes deeper, and time is bounded by the payload's length.

use super::op::Op;
use super::step::Step;
use crate::schema::fault::ITEMS;
use crate::schema::model::{Field, Model, Node};
use crate::schema::{Fault, Leaf, Slot, binary};

/// Records, arrays and maps inside each other.
const MAX_DEPTH: usize = 256;
/// Items that take no bytes, in one payload. They cost a consumer memory all the same.
const MAX_EMPTY_ITEMS: u64 = 1 << 20;

/// The fields that take bytes.
#[derive(Default)]
pub struct RecordFields {
    pub ops: Vec<Op>,
    pub steps: Vec<Step>,
    pub names: Vec<Box<str>>,
}

pub struct Program {
    pub root: Op,
    pub records: Vec<RecordFields>,
    pub unions: Vec<Box<[Op]>>,
    /// Each branch's place in the model, for decoding and encoding.
    pub union_slots: Vec<Box<[Slot]>>,
    pub items: Vec<Op>,
}

type Walked<T = ()> = Result<T, Box<Fault>>;

impl Program {
    pub fn validate(&self, payload: &[u8]) -> Walked {
        // Confluent's serializers write a schema of just `bytes` raw, with no length.
        if self.root == Op::Bytes {
            return Ok(());
        }
        let mut walk = Walk::new(self, payload);
        walk.value(self.root)?;
        match walk.rest.len() {
            0 => Ok(()),
            left => Err(Fault::mismatch(format!("has {left} bytes left over"))),
        }
    }

    /// Moves past one valid value.
    #[inline]
    pub fn skip(&self, op: Op, rest: &mut &[u8]) -> Walked {
        let mut walk = Walk::new(self, rest);
        walk.value(op)?;
        *rest = &rest[rest.len() - walk.rest.len()..];
        Ok(())
    }

    /// The one type beside null in a union that has only one. Any other type is itself.
    pub fn present(&self, op: Op) -> Op {
        let Op::Union(index) = op else { return op };
        let branches = self.unions[index as usize].iter();
        let slots = branches.zip(&self.union_slots[index as usize]);
        let mut present = slots.filter(|(_, slot)| !slot.nullable);
        match (present.next(), present.next()) {
            (Some((only, _)), None) => *only,
            _ => op,
        }
    }

    /// Every field of the record that `op` reads, those that take no bytes included.
    pub fn field_ops<'a>(
        &'a self,
        op: Op,
        record: &'a Node,
    ) -> impl Iterator<Item = (&'a Field, Op)> {
        let written = match op {
            Op::Record(index) => Some(&self.records[index as usize]),
            _ => None,
        };
        let written = written
            .into_iter()
            .flat_map(|it| it.names.iter().zip(&it.ops));
        let mut written = written.peekable();
        record.fields().iter().map(move |field| {
            let found = written.next_if(|(name, _)| ***name == *field.name);
            (field, found.map_or(Op::Empty, |(_, op)| *op))
        })
    }

    /// Checks a record that takes all of `bytes`, and shows `each` the bytes of every field.
    #[inline]
    pub fn members<'a>(
        &'a self,
        model: &'a Model,
        (mut op, mut slot): (Op, Slot),
        mut bytes: &'a [u8],
        mut each: impl FnMut(&'a Field, Op, &'a [u8]) -> Option<()>,
    ) -> Option<()> {
        if let Op::Union(index) = op {
            let at = usize::try_from(binary::zigzag(&mut bytes).ok()?).ok()?;
            op = *self.unions[index as usize].get(at)?;
            slot = self.union_slots[index as usize][at];
        }
        let Op::Record(index) = op else { return None };
        let (record, fields) = (&self.records[index as usize], model.node(slot).fields());
        if fields.len() != record.ops.len() {
            return None;
        }
        for ((field, op), step) in fields.iter().zip(&record.ops).zip(&record.steps) {
            let rest = step.past(bytes).or_else(|| {
                let mut walk = Walk::new(self, bytes);
                walk.field(*op).ok().map(|()| walk.rest)
            })?;
            each(field, *op, &bytes[..bytes.len() - rest.len()])?;
            bytes = rest;
        }
        bytes.is_empty().then_some(())
    }

    /// Of a value that is a string or null.
    #[inline]
    pub fn text<'a>(&'a self, op: Op, bytes: &'a [u8]) -> Option<Option<&'a [u8]>> {
        let mut walk = Walk::new(self, bytes);
        match walk.branch(op).ok()? {
            Op::Empty => Some(None),
            Op::String => walk.bytes().ok().map(Some),
            _ => None,
        }
    }

    pub fn leaf(&self, payload: &[u8], path: &[&str]) -> Option<Leaf> {
        let mut walk = Walk::new(self, payload);
        let mut op = walk.branch(self.root).ok()?;
        for step in path {
            let Op::Record(index) = op else { return None };
            let record = &self.records[index as usize];
            let at = record.names.iter().position(|name| **name == **step)?;
            record.ops[..at]
                .iter()
                .try_for_each(|op| walk.value(*op))
                .ok()?;
            op = walk.branch(record.ops[at]).ok()?;
        }
        match op {
            Op::Int | Op::Long => walk.long().ok().map(Leaf::Integer),
            Op::String => Some(Leaf::Text(
                String::from_utf8_lossy(walk.bytes().ok()?).into(),
            )),
            _ => None,
        }
    }
}

struct Walk<'a> {
    program: &'a Program,
    rest: &'a [u8],
    depth: usize,
    empty_items: u64,
}

impl<'a> Walk<'a> {
    fn new(program: &'a Program, rest: &'a [u8]) -> Self {
        Self {
            program,
            rest,
            depth: 0,
            empty_items: 0,
        }
    }

    /// Reads a union's index, if `op` is one. Unions never hold unions.
    #[inline(always)]
    fn branch(&mut self, op: Op) -> Walked<Op> {
        let Op::Union(index) = op else { return Ok(op) };
        let branches = &self.program.unions[index as usize];
        let chosen = usize::try_from(self.long()?)
            .ok()
            .and_then(|at| branches.get(at));
        chosen
            .copied()
            .ok_or_else(|| Fault::mismatch("names a branch that its union lacks"))
    }

    #[inline(always)]
    fn value(&mut self, op: Op) -> Walked {
        let require = |holds: bool, what: &'static str| match holds {
            true => Ok(()),
            false => Err(Fault::mismatch(what)),
        };
        match self.branch(op)? {
            Op::Empty => Ok(()),
            Op::Boolean => require(self.take(1)?[0] <= 1, "is not a boolean"),
            Op::Int => require(
                i32::try_from(self.long()?).is_ok(),
                "does not fit in an int",
            ),
            Op::Long => binary::skip_varint(&mut self.rest),
            Op::Bytes => self.bytes().map(drop),
            Op::String => self.string(),
            Op::Fixed(size) => self.take(size as usize).map(drop),
            Op::Enum(symbols) => {
                let known = (0..i64::from(symbols)).contains(&self.long()?);
                require(known, "names a symbol that its enum lacks")
            }
            nested => self.nested(nested),
        }
    }

    fn nested(&mut self, op: Op) -> Walked {
        if self.depth == MAX_DEPTH {
            return Err(Fault::mismatch(format!(
                "is nested deeper than the limit of {MAX_DEPTH}"
            )));
        }
        self.depth += 1;
        let program = self.program;
        match op {
            Op::Record(index) => self.record(&program.records[index as usize])?,
            Op::Array(index) => self.blocks(program.items[index as usize], false)?,
            Op::Map(index) => self.blocks(program.items[index as usize], true)?,
            other => self.value(other)?,
        }
        self.depth -= 1;
        Ok(())
    }

    fn record(&mut self, record: &RecordFields) -> Walked {
        // A copy, which stays in registers.
        let mut rest = self.rest;
        for (at, step) in record.steps.iter().enumerate() {
            rest = match step.past(rest) {
                Some(after) => after,
                None => {
                    self.rest = rest;
                    let walked = self.field(record.ops[at]);
                    walked.map_err(|fault| fault.under(&record.names[at]))?;
                    self.rest
                }
            };
        }
        self.rest = rest;
        Ok(())
    }

    #[inline(never)]
    fn field(&mut self, op: Op) -> Walked {
        self.value(op)
    }

    #[inline(never)]
    fn blocks(&mut self, item: Op, keyed: bool) -> Walked {
        loop {
            let count = self.long()?;
            if count == 0 {
                return Ok(());
            }
            // A negative count is followed by the block's size, which readers may skip by.
            let size = if count < 0 { Some(self.long()?) } else { None };
            let before = self.rest.len();
            if item == Op::Empty && !keyed {
                self.empty_items = self.empty_items.saturating_add(count.unsigned_abs());
                if self.empty_items > MAX_EMPTY_ITEMS {
                    let what = format!("has more empty items than the limit of {MAX_EMPTY_ITEMS}");
                    return Err(Fault::mismatch(what));
                }
            } else {
                for _ in 0..count.unsigned_abs() {
                    if keyed {
                        self.string()?;
                    }
                    self.value(item).map_err(|fault| fault.under(ITEMS))?;
                }
            }
            if size.is_some_and(|size| usize::try_from(size) != Ok(before - self.rest.len())) {
                return Err(Fault::mismatch("has a block whose stated size is wrong"));
            }
        }
    }

    #[inline(always)]
    fn long(&mut self) -> Walked<i64> {
        binary::zigzag(&mut self.rest)
    }

    #[inline(always)]
    fn take(&mut self, length: usize) -> Walked<&'a [u8]> {
        binary::take(&mut self.rest, length)
    }

    #[inline(always)]
    fn length(&mut self) -> Walked<usize> {
        usize::try_from(self.long()?).map_err(|_| Fault::mismatch("has a negative length"))
    }

    #[inline(always)]
    fn bytes(&mut self) -> Walked<&'a [u8]> {
        let length = self.length()?;
        self.take(length)
    }

    #[inline(always)]
    fn string(&mut self) -> Walked {
        let length = self.length()?;
        binary::skip_text(&mut self.rest, length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::tests::seeded;

    #[test]
    fn a_step_ends_where_the_general_walk_does() {
        let (mut random, mut stepped) = (seeded(), 0);
        let ops = [
            Op::Empty,
            Op::Boolean,
            Op::Int,
            Op::Long,
            Op::Bytes,
            Op::String,
            Op::Fixed(4),
            Op::Enum(2),
        ];
        for _ in 0..50_000 {
            let branches = (0..random.u8(1..4)).map(|_| ops[random.usize(..8) * random.usize(..2)]);
            let branches: Box<[Op]> = branches.collect();
            let program = Program {
                root: if random.bool() {
                    Op::Union(0)
                } else {
                    branches[0]
                },
                records: vec![],
                unions: vec![branches],
                union_slots: vec![],
                items: vec![],
            };
            let mut bytes = vec![random.u8(..6); random.usize(..2)];
            bytes.extend((0..random.u8(..12) * random.u8(..2)).map(|_| random.u8(0x80..)));
            bytes.extend((0..random.u8(..40)).map(|_| random.u8(..) >> random.u8(..8)));
            if let Some(after) = Step::of(program.root, &program.unions).past(&bytes) {
                let mut walk = Walk::new(&program, &bytes);
                assert!(walk.value(program.root).is_ok(), "{bytes:?}");
                assert_eq!(walk.rest, after);
                stepped += 1;
            }
        }
        assert!(stepped > 5000, "{stepped}");
    }
}
