//! Checks Protobuf's wire format against a compiled message.
//!
//! Unknown fields pass if they are well formed, as they do for any reader. Only a proto2 message
//! with required fields allocates.

use crate::schema::binary::{skip_text, skip_varint, take, varint};
use crate::schema::{Fault, Leaf};

/// The limit of the Java and C++ parsers.
const MAX_DEPTH: usize = 100;

#[derive(Copy, Clone, PartialEq)]
pub enum Wire {
    Varint,
    Fixed64,
    Delimited,
    StartGroup,
    EndGroup,
    Fixed32,
}

/// An index points into [`Program::messages`].
#[derive(Copy, Clone)]
pub enum Op {
    Scalar(Wire),
    Text,
    Bytes,
    Message(usize),
    Group(usize),
}

pub struct Field {
    pub number: u32,
    pub name: Box<str>,
    pub op: Op,
    pub is_repeated: bool,
    pub is_required: bool,
    pub is_packed: bool,
    pub is_map: bool,
    /// Of the fields that share this, only the last one on the wire is set.
    pub oneof: Option<u32>,
}

impl Field {
    /// The index of the message that it holds, unless that is a group or there are several.
    pub fn message(&self) -> Option<usize> {
        match self.op {
            Op::Message(index) if !self.is_repeated => Some(index),
            _ => None,
        }
    }
}

pub struct Message {
    /// By number.
    fields: Vec<Field>,
    required: Vec<u32>,
}

/// The root message comes first.
#[derive(Default)]
pub struct Program {
    pub messages: Vec<Message>,
}

type Walked<T = ()> = Result<T, Box<Fault>>;

static UNKNOWN: Message = Message {
    fields: Vec::new(),
    required: Vec::new(),
};

impl Message {
    pub fn new(fields: Vec<Field>) -> Self {
        let required = fields
            .iter()
            .filter(|field| field.is_required)
            .map(|field| field.number);
        Self {
            required: required.collect(),
            fields,
        }
    }

    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    #[inline(always)]
    pub fn field(&self, number: u32) -> Option<&Field> {
        self.fields.get(self.position(number)?)
    }

    #[inline(always)]
    pub fn position(&self, number: u32) -> Option<usize> {
        // Most messages number their fields from 1 with no gaps.
        let likely = number as usize - 1;
        match self.fields.get(likely) {
            Some(field) if field.number == number => Some(likely),
            _ => self.fields.binary_search_by_key(&number, |f| f.number).ok(),
        }
    }
}

impl Program {
    pub fn validate(&self, mut payload: &[u8]) -> Walked {
        let root = self
            .messages
            .first()
            .ok_or_else(|| Fault::mismatch("names a file with no message"))?;
        self.message(root, &mut payload, None, 0)
    }

    /// Reads to the end of `rest`, or to the end of the group with the given number.
    fn message(
        &self,
        message: &Message,
        rest: &mut &[u8],
        group: Option<u32>,
        depth: usize,
    ) -> Walked {
        if depth > MAX_DEPTH {
            return Err(Fault::mismatch(format!(
                "is nested deeper than the limit of {MAX_DEPTH}"
            )));
        }
        let mut seen = vec![false; message.required.len()];
        while group.is_some() || !rest.is_empty() {
            let (number, wire) = tag(rest)?;
            if wire == Wire::EndGroup && group == Some(number) {
                break;
            }
            let Some(field) = message.field(number) else {
                self.skip(number, wire, rest, depth)?;
                continue;
            };
            self.value(field, wire, rest, depth)
                .map_err(|fault| fault.under(&field.name))?;
            if field.is_required
                && let Ok(at) = message.required.binary_search(&number)
            {
                seen[at] = true;
            }
        }
        match seen
            .iter()
            .position(|seen| !seen)
            .and_then(|at| message.field(message.required[at]))
        {
            Some(missing) => Err(Fault::mismatch("is required but missing").under(&missing.name)),
            None => Ok(()),
        }
    }

    #[inline(always)]
    fn value(&self, field: &Field, wire: Wire, rest: &mut &[u8], depth: usize) -> Walked {
        match (field.op, wire) {
            (Op::Scalar(expected), _) if expected == wire => {
                self.skip(field.number, wire, rest, depth)
            }
            (Op::Scalar(item), Wire::Delimited) if field.is_repeated => {
                let mut packed = delimited(rest)?;
                while !packed.is_empty() {
                    self.skip(field.number, item, &mut packed, depth)?;
                }
                Ok(())
            }
            (Op::Bytes, Wire::Delimited) => delimited(rest).map(drop),
            (Op::Text, Wire::Delimited) => {
                let length = length(rest)?;
                skip_text(rest, length)
            }
            (Op::Message(index), Wire::Delimited) => self.message(
                &self.messages[index],
                &mut delimited(rest)?,
                None,
                depth + 1,
            ),
            (Op::Group(index), Wire::StartGroup) => {
                self.message(&self.messages[index], rest, Some(field.number), depth + 1)
            }
            _ => Err(Fault::mismatch("is encoded as another type")),
        }
    }

    #[inline(always)]
    pub fn skip(&self, number: u32, wire: Wire, rest: &mut &[u8], depth: usize) -> Walked {
        match wire {
            Wire::Varint => skip_varint(rest),
            Wire::Fixed64 => take(rest, 8).map(drop),
            Wire::Fixed32 => take(rest, 4).map(drop),
            Wire::Delimited => delimited(rest).map(drop),
            Wire::StartGroup => self.message(&UNKNOWN, rest, Some(number), depth + 1),
            Wire::EndGroup => Err(Fault::mismatch("ends a group that it never started")),
        }
    }

    pub fn leaf(&self, mut payload: &[u8], path: &[&str]) -> Option<Leaf> {
        let mut message = self.messages.first()?;
        for step in path {
            let field = message.fields.iter().find(|field| *field.name == **step)?;
            loop {
                match tag(&mut payload).ok()? {
                    (number, _) if number == field.number => break,
                    (number, wire) => self.skip(number, wire, &mut payload, 0).ok()?,
                }
            }
            match field.op {
                Op::Message(index) => {
                    (message, payload) = (&self.messages[index], delimited(&mut payload).ok()?)
                }
                Op::Scalar(Wire::Varint) => {
                    return Some(Leaf::Integer(varint(&mut payload).ok()? as i64));
                }
                Op::Text | Op::Bytes => {
                    return Some(Leaf::Text(
                        String::from_utf8_lossy(delimited(&mut payload).ok()?).into(),
                    ));
                }
                _ => return None,
            }
        }
        None
    }
}

#[inline(always)]
pub fn tag(rest: &mut &[u8]) -> Walked<(u32, Wire)> {
    const WIRES: [Wire; 6] = [
        Wire::Varint,
        Wire::Fixed64,
        Wire::Delimited,
        Wire::StartGroup,
        Wire::EndGroup,
        Wire::Fixed32,
    ];
    let tag = varint(rest)?;
    match (tag >> 3, WIRES.get(tag as usize & 7)) {
        (number @ 1..0x2000_0000, Some(wire)) => Ok((number as u32, *wire)),
        _ => Err(Fault::mismatch("has an invalid field tag")),
    }
}

#[inline(always)]
pub fn delimited<'a>(rest: &mut &'a [u8]) -> Walked<&'a [u8]> {
    let length = length(rest)?;
    take(rest, length)
}

#[inline(always)]
fn length(rest: &mut &[u8]) -> Walked<usize> {
    Ok(usize::try_from(varint(rest)?).unwrap_or(usize::MAX))
}
