//! Whether the bytes of one type's values are those of the same values of another type.

use super::op::Op;
use super::walk::Program;
use crate::schema::model::{Kind, Model, Slot};

/// Pairs of types that are looked at. It is also what ends the search in a recursive type.
const MAX_STEPS: usize = 10_000;

type Type<'a> = (&'a Program, &'a Model, Op, Slot);

/// Looks at the order of fields, branches and symbols. Names and meanings are for the diff.
pub fn is_encoded_alike(from: Type<'_>, to: Type<'_>) -> bool {
    let ((ours, our_model, ..), (theirs, their_model, ..)) = (from, to);
    let mut unseen = vec![((from.2, from.3), (to.2, to.3))];
    let mut steps = 0;
    while let Some(((op, slot), (other_op, other_slot))) = unseen.pop() {
        let (node, other) = (our_model.node(slot), their_model.node(other_slot));
        let queued = unseen.len();
        let is_alike = match (op, other_op, &node.kind, &other.kind) {
            (Op::Union(a), Op::Union(b), ..) => {
                let branches = |program: &Program, at: u32| {
                    let slots = program.union_slots[at as usize].iter().copied();
                    Vec::from_iter(program.unions[at as usize].iter().copied().zip(slots))
                };
                let (a, b) = (branches(ours, a), branches(theirs, b));
                let has_same_names = a.iter().zip(&b).all(|(a, b)| {
                    our_model.node(a.1).short_name() == their_model.node(b.1).short_name()
                });
                unseen.extend(a.iter().copied().zip(b.iter().copied()));
                a.len() == b.len() && has_same_names
            }
            (Op::Record(_), Op::Record(_), ..) => {
                let fields = ours
                    .field_ops(op, node)
                    .zip(theirs.field_ops(other_op, other));
                unseen.extend(fields.map(|((a, op), (b, other))| ((op, a.slot), (other, b.slot))));
                let names = [node, other].map(|it| it.fields().iter().map(|it| &it.name));
                let [ours, theirs] = names;
                ours.eq(theirs)
            }
            (Op::Array(a), Op::Array(b), Kind::Array(item), Kind::Array(other))
            | (
                Op::Map(a),
                Op::Map(b),
                Kind::Map { values: item, .. },
                Kind::Map { values: other, .. },
            ) => {
                unseen.push((
                    (ours.items[a as usize], *item),
                    (theirs.items[b as usize], *other),
                ));
                true
            }
            (Op::Enum(_), Op::Enum(_), ..) => {
                let symbols = [node, other].map(|it| it.traits().values.as_deref().unwrap_or(&[]));
                symbols[1].starts_with(symbols[0])
            }
            _ => op == other_op,
        };
        steps += 1 + unseen.len() - queued;
        if !is_alike || steps > MAX_STEPS {
            return false;
        }
    }
    true
}
