//! Bounds the work of the jsonschema crate, which has no limit of its own.
//!
//! The crate reads a payload through traits. These wrappers count each look at it as a step, and
//! unwind out of the crate once the steps are spent. The count depends on the schema and the
//! payload alone, so every sidecar comes to the same verdict.

use std::borrow::Cow;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use jsonschema::JsonType;
use jsonschema::json::{Array, Json, JsonText, JsonTextNode, Node, NodeIdentity, Object};
use serde_json::{Number, Value};

#[cfg(panic = "abort")]
compile_error!("a JSON Schema that takes too many steps is stopped by unwinding");

/// Text is read this many bytes to a step.
const BYTES_PER_STEP: usize = 8;

thread_local! {
    static STEPS_LEFT: Cell<usize> = const { Cell::new(usize::MAX) };
}

struct Spent;

/// `None` if `work` would take more than `steps`.
pub fn within<T>(steps: usize, work: impl FnOnce() -> T) -> Option<T> {
    STEPS_LEFT.set(steps);
    // A validator is not changed by being used, so unwinding leaves nothing half done.
    let outcome = catch_unwind(AssertUnwindSafe(work));
    STEPS_LEFT.set(usize::MAX);
    match outcome {
        Ok(done) => Some(done),
        Err(cause) if cause.is::<Spent>() => None,
        Err(cause) => resume_unwind(cause),
    }
}

#[inline]
fn spend(steps: usize) {
    match STEPS_LEFT.get().checked_sub(steps) {
        Some(left) => STEPS_LEFT.set(left),
        // Unlike a panic, this prints nothing.
        None => resume_unwind(Box::new(Spent)),
    }
}

/// [`JsonText`], metered.
pub struct Meter;

#[derive(Copy, Clone)]
pub struct Metered<T>(pub T);

type MeteredNode<'a> = Metered<JsonTextNode<'a>>;
type TextObject<'a> = <JsonTextNode<'a> as Node<'a, JsonText>>::Object;
type TextArray<'a> = <JsonTextNode<'a> as Node<'a, JsonText>>::Array;

impl<T> Metered<T> {
    #[inline]
    fn look(&self) -> &T {
        spend(1);
        &self.0
    }
}

impl Json for Meter {
    type Node<'a> = MeteredNode<'a>;
    type PreparedKey = String;
    type StringBuffer = <JsonText as Json>::StringBuffer;

    const KEYS_PER_LOOKUP: usize = JsonText::KEYS_PER_LOOKUP;
    const MEMBERS_PER_PROPERTY: usize = JsonText::MEMBERS_PER_PROPERTY;
    const ACYCLIC: bool = JsonText::ACYCLIC;

    fn prepare_key(key: &str) -> String {
        JsonText::prepare_key(key)
    }

    fn with_string_node<T>(
        buffer: &mut Self::StringBuffer,
        string: &str,
        take: impl FnOnce(MeteredNode<'_>) -> T,
    ) -> T {
        spend(string.len());
        JsonText::with_string_node(buffer, string, |node| take(Metered(node)))
    }
}

impl<'a> Node<'a, Meter> for MeteredNode<'a> {
    type Object = MeteredObject<'a>;
    type Array = MeteredArray<'a>;
    type Number = Number;

    fn as_object(&self) -> Option<MeteredObject<'a>> {
        self.look().as_object().map(MeteredObject)
    }

    fn as_array(&self) -> Option<MeteredArray<'a>> {
        self.look().as_array().map(MeteredArray)
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        let text = self.look().as_string();
        text.inspect(|text| spend(text.len() / BYTES_PER_STEP))
    }

    fn as_number(&self) -> Option<Number> {
        self.look().as_number()
    }

    fn as_boolean(&self) -> Option<bool> {
        self.look().as_boolean()
    }

    fn is_null(&self) -> bool {
        self.look().is_null()
    }

    fn is_number(&self) -> bool {
        self.look().is_number()
    }

    fn is_string(&self) -> bool {
        self.look().is_string()
    }

    fn json_type(&self) -> JsonType {
        self.look().json_type()
    }

    fn string_length(&self) -> Option<u64> {
        let length = self.look().string_length();
        length.inspect(|length| spend(*length as usize / BYTES_PER_STEP))
    }

    fn equals_value(&self, expected: &Value) -> bool {
        self.look().equals_value(expected)
    }

    /// Only errors ask for this, to quote it, and no fault quotes a payload.
    fn to_value(&self) -> Cow<'a, Value> {
        spend(1);
        Cow::Owned(Value::Null)
    }

    fn identity(&self) -> Option<NodeIdentity> {
        self.look().identity()
    }
}

pub struct MeteredObject<'a>(TextObject<'a>);

impl<'a> Object<'a, Meter> for MeteredObject<'a> {
    type Node = MeteredNode<'a>;
    type MemberName = Cow<'a, str>;
    type MembersIter = std::iter::Map<
        <TextObject<'a> as Object<'a, JsonText>>::MembersIter,
        fn((Cow<'a, str>, JsonTextNode<'a>)) -> (Cow<'a, str>, MeteredNode<'a>),
    >;

    fn len(&self) -> usize {
        self.0.len()
    }

    /// A lookup walks the object.
    fn get(&self, key: &String) -> Option<MeteredNode<'a>> {
        spend(self.0.len());
        self.0.get(key).map(Metered)
    }

    fn members(&self) -> Self::MembersIter {
        self.0.members().map(|(name, node)| {
            spend(1 + name.len() / BYTES_PER_STEP);
            (name, Metered(node))
        })
    }
}

pub struct MeteredArray<'a>(TextArray<'a>);

impl<'a> Array<'a, Meter> for MeteredArray<'a> {
    type Node = MeteredNode<'a>;
    type ElementsIter = std::iter::Map<
        <TextArray<'a> as Array<'a, JsonText>>::ElementsIter,
        fn(JsonTextNode<'a>) -> MeteredNode<'a>,
    >;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn elements(&self) -> Self::ElementsIter {
        self.0.elements().map(|node| {
            spend(1);
            Metered(node)
        })
    }

    fn is_unique(&self) -> bool {
        self.elements().for_each(look_through);
        self.0.is_unique()
    }
}

/// Spends what it takes to read all of a value, whose nesting the parser has bounded.
fn look_through(node: MeteredNode<'_>) {
    if let Some(array) = node.as_array() {
        array.elements().for_each(look_through);
    } else if let Some(object) = node.as_object() {
        object.members().for_each(|(_, inner)| look_through(inner));
    } else {
        node.as_string();
    }
}
