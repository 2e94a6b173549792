//! What the formats share in showing a payload as JSON: how binary values read, and a bound on the
//! tree, which can be far larger than its payload.

use base64::prelude::*;
use serde_json::Value;

use super::json;
use super::model::{Kind, Node};

const MAX_TREE_BYTES: usize = 64 << 20;

/// The memory spent on a tree, apart from the strings that it copies from the payload.
#[derive(Default)]
pub struct Allowance(usize);

impl Allowance {
    /// Pays for one value, or for a copy of a name from the schema.
    pub fn spend(&mut self, name: &str) -> Option<String> {
        self.0 += size_of::<Value>() + name.len();
        (self.0 <= MAX_TREE_BYTES).then(|| name.to_owned())
    }
}

/// Parses JSON whose tree is within the bound.
pub fn parse_json(text: &[u8]) -> Option<Value> {
    (json::measure(text).0 <= MAX_TREE_BYTES / size_of::<Value>())
        .then(|| serde_json::from_slice(text).ok())?
}

/// A float, a decimal, or else base64.
pub fn bytes_as_json(node: &Node, bytes: &[u8]) -> Value {
    let float = |text: String| {
        text.parse()
            .map_or_else(|_| text.as_str().into(), Value::Number)
    };
    match (
        &node.kind,
        bytes.try_into(),
        bytes.try_into(),
        node.traits().scale,
    ) {
        (Kind::Float { .. }, Ok(four), _, _) => float(format!("{:?}", f32::from_le_bytes(four))),
        (Kind::Float { .. }, _, Ok(eight), _) => float(format!("{:?}", f64::from_le_bytes(eight))),
        (.., Some(scale @ 0..=38)) if (1..=16).contains(&bytes.len()) => {
            decimal(bytes, scale as usize).into()
        }
        _ => BASE64_STANDARD.encode(bytes).into(),
    }
}

fn decimal(twos_complement: &[u8], scale: usize) -> String {
    let sign_fill = if twos_complement[0] < 0x80 { 0 } else { -1 };
    let unscaled = twos_complement
        .iter()
        .fold(sign_fill, |high: i128, byte| high << 8 | i128::from(*byte));
    let digits = format!("{:01$}", unscaled.unsigned_abs(), scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    let (sign, point) = (
        if unscaled < 0 { "-" } else { "" },
        if scale > 0 { "." } else { "" },
    );
    format!("{sign}{whole}{point}{fraction}")
}
