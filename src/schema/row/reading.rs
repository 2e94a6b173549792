//! What the decoders share: the bounds on a tree, which can be far larger than its payload, and
//! the step from a value as it is written to what it means.

use super::{Datum, Fitted, decimal, logical};
use crate::schema::Fault;
use crate::schema::model::{Model, Node};

/// The memory spent on a tree, apart from the strings that it copies from the payload.
#[derive(Default)]
pub struct Allowance(usize);

impl Allowance {
    const MAX_BYTES: usize = 64 << 20;
    /// A tree is usually shown as JSON, whose values are the larger.
    const VALUE_BYTES: usize = size_of::<serde_json::Value>();
    pub const MAX_VALUES: usize = Self::MAX_BYTES / Self::VALUE_BYTES;
    const MAX_DEPTH: usize = 256;

    /// Pays for one value that lies inside `depth` others.
    pub fn value(&mut self, depth: usize) -> Fitted<()> {
        if depth > Self::MAX_DEPTH {
            let what = format!("is nested deeper than the limit of {}", Self::MAX_DEPTH);
            return Err(Fault::mismatch(what));
        }
        self.spend(0)
    }

    /// Pays for a copy of a name from the schema.
    pub fn name(&mut self, name: &str) -> Fitted<String> {
        self.spend(name.len()).map(|()| name.to_owned())
    }

    pub fn spend(&mut self, bytes: usize) -> Fitted<()> {
        self.0 += Self::VALUE_BYTES + bytes;
        if self.0 > Self::MAX_BYTES {
            let limit = Self::MAX_BYTES >> 20;
            let what = format!("has more values than fit in the limit of {limit} MiB");
            return Err(Fault::mismatch(what));
        }
        Ok(())
    }
}

/// One decoding of a binary payload.
pub struct Reading<'m> {
    pub model: &'m Model,
    /// Otherwise values stay as they are written, and only short decimals are worked out.
    pub by_meaning: bool,
    pub allowance: Allowance,
}

impl<'m> Reading<'m> {
    pub fn new(model: &'m Model, by_meaning: bool) -> Self {
        Self {
            model,
            by_meaning,
            allowance: Allowance::default(),
        }
    }

    /// Takes a value of `node` whose own items and fields are finished.
    pub fn finish(&self, node: &Node, written: Datum) -> Fitted {
        if self.by_meaning {
            return logical::meaning(self.model, node, written);
        }
        match (&written, node.traits().scale) {
            (Datum::Bytes(bytes), Some(scale @ 0..=38)) if (1..=16).contains(&bytes.len()) => {
                decimal::from_bytes(bytes, scale).map(Datum::Decimal)
            }
            _ => Ok(written),
        }
    }
}
