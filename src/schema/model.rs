//! What a schema says, in the same terms for every format.
//!
//! Types live in one list and point at each other by index, so a recursive or widely shared type
//! takes no more room than its text, and nothing here recurses.

use serde_json::{Map, Number, Value};

use super::Format;
use crate::text::printable;

pub type NodeId = usize;

#[derive(Debug)]
pub struct Model {
    pub format: Format,
    pub nodes: Vec<Node>,
    pub root: Slot,
}

/// A place that holds a value.
#[derive(Copy, Clone, PartialEq, Debug)]
pub struct Slot {
    pub node: NodeId,
    pub nullable: bool,
}

#[derive(Debug)]
pub struct Node {
    pub kind: Kind,
    /// `None` for the many types that are only their kind.
    pub traits: Option<Box<Traits>>,
}

/// The type that admits any value.
pub static ANY: Node = Node {
    kind: Kind::Any,
    traits: None,
};

#[derive(Debug)]
pub enum Kind {
    Any,
    Boolean,
    Integer {
        bits: u8,
    },
    Float {
        bits: u8,
    },
    /// A number in plain JSON, which may be whole or not.
    Number,
    String,
    Bytes,
    Fixed {
        size: usize,
    },
    /// The symbols are in [`Traits::values`].
    Enum {
        has_fallback: bool,
    },
    Array(Slot),
    Map {
        keys: Slot,
        values: Slot,
    },
    Record(Vec<Field>),
    /// The branches other than null. With none, only null fits.
    Union(Vec<NodeId>),
}

#[derive(Debug)]
pub struct Field {
    pub name: String,
    pub slot: Slot,
    /// A reader copes with events that lack the field.
    pub may_be_absent: bool,
    /// As JSON text.
    pub default: Option<Box<str>>,
    pub aliases: Box<[String]>,
    /// Protobuf's field number.
    pub number: Option<u32>,
    /// The name of the Protobuf oneof that it is in.
    pub oneof: Option<Box<str>>,
}

impl Field {
    pub fn new(name: &str, slot: Slot, may_be_absent: bool) -> Self {
        Self {
            name: name.to_owned(),
            slot,
            may_be_absent,
            default: None,
            aliases: Box::default(),
            number: None,
            oneof: None,
        }
    }
}

impl Kind {
    pub fn is_scalar(&self) -> bool {
        !matches!(
            self,
            Self::Array(_) | Self::Map { .. } | Self::Record(_) | Self::Union(_)
        )
    }
}

/// A JSON Schema keyword that can refuse a value.
#[derive(PartialEq, Debug)]
pub struct Constraint {
    /// With a position or a name where it holds several, as in `allOf/0`.
    pub keyword: String,
    pub test: Test,
}

#[derive(PartialEq, Debug)]
pub enum Test {
    Bound {
        is_upper: bool,
        value: Number,
    },
    /// The keyword's value as JSON text, which can only be compared for equality.
    Is(String),
    Schema(Slot),
    /// A schema whose failure is not the value's.
    Condition(Slot),
}

/// What a type means and admits, beyond how it is encoded.
#[derive(Default, PartialEq, Debug)]
pub struct Traits {
    /// The full name of a record, enum or fixed type.
    pub name: Option<String>,
    pub aliases: Vec<String>,
    /// A logical or semantic type, such as `decimal` or `io.debezium.time.MicroTimestamp`.
    pub logical: Option<String>,
    pub scale: Option<i64>,
    /// The precision of a decimal, or the length of a string.
    pub capacity: Option<i64>,
    /// An enumeration's values.
    pub values: Option<Vec<String>>,
    /// Protobuf readers convert between types of one encoding, and no others.
    pub encoding: Option<&'static str>,
    pub constraints: Vec<Constraint>,
}

static NO_TRAITS: Traits = Traits {
    name: None,
    aliases: Vec::new(),
    logical: None,
    scale: None,
    capacity: None,
    values: None,
    encoding: None,
    constraints: Vec::new(),
};

impl Traits {
    /// Reads a Connect schema's name and parameters, which every converter carries along.
    pub fn of_connect(
        is_struct: bool,
        name: Option<&str>,
        parameters: Option<&Map<String, Value>>,
    ) -> Self {
        let text = |key: &str| parameters?.get(key)?.as_str();
        let number = |key: &str| text(key)?.parse().ok();
        // A struct's name is mostly its table's, and says nothing of how to read it.
        let logical = name.filter(|name| {
            !is_struct
                || name.starts_with("io.debezium.data.")
                || name.starts_with("io.debezium.time.")
        });
        Self {
            name: name.filter(|_| is_struct).map(str::to_owned),
            logical: logical.map(str::to_owned),
            scale: number("scale"),
            capacity: [
                "connect.decimal.precision",
                "length",
                "__debezium.source.column.length",
            ]
            .into_iter()
            .find_map(number),
            values: text("allowed").map(|list| list.split(',').map(str::to_owned).collect()),
            ..Self::default()
        }
    }

    fn weight_bytes(&self) -> usize {
        let texts = (self.name.iter().chain(&self.logical))
            .chain(&self.aliases)
            .chain(self.values.iter().flatten());
        size_of::<Self>()
            + size_of_val(self.constraints.as_slice())
            + texts
                .map(|text| size_of::<String>() + text.len())
                .sum::<usize>()
    }
}

impl Node {
    pub fn new(kind: Kind, traits: Traits) -> Self {
        Self {
            kind,
            traits: (traits != NO_TRAITS).then(|| Box::new(traits)),
        }
    }

    pub fn traits(&self) -> &Traits {
        self.traits.as_deref().unwrap_or(&NO_TRAITS)
    }

    /// Empty unless this is a record.
    pub fn fields(&self) -> &[Field] {
        match &self.kind {
            Kind::Record(fields) => fields,
            _ => &[],
        }
    }

    /// The type of the members that a JSON Schema does not list, if it gives one.
    pub fn unlisted_members(&self) -> Option<Slot> {
        let constraints = &self.traits().constraints;
        let is_by_pattern = |it: &Constraint| it.keyword.starts_with("patternProperties");
        let mut first = constraints.iter().take(2);
        match first.find(|it| it.keyword == "additionalProperties")?.test {
            Test::Schema(slot) if !constraints.iter().any(is_by_pattern) => Some(slot),
            _ => None,
        }
    }

    /// Only Protobuf has such integers.
    pub fn is_unsigned(&self) -> bool {
        let Traits {
            logical, encoding, ..
        } = self.traits();
        encoding.is_some() && logical.as_ref().is_some_and(|it| it.ends_with("unsigned"))
    }

    /// A quick likeness, enough to pair the branches of two unions whatever their order.
    pub fn resembles(&self, other: &Self) -> bool {
        fn outline(node: &Node) -> impl PartialEq {
            let traits = node.traits();
            let first_value = traits.values.as_ref().and_then(|values| values.first());
            let first_fields: [_; 8] =
                std::array::from_fn(|at| node.fields().get(at).map(|field| &field.name));
            (
                &traits.name,
                traits.constraints.len(),
                first_value,
                first_fields,
            )
        }
        outline(self) == outline(other)
    }

    /// The name without its namespace.
    pub fn short_name(&self) -> Option<&str> {
        self.traits().name.as_deref()?.rsplit('.').next()
    }

    /// The type in a few words, for a reason.
    pub fn describe(&self) -> String {
        let kind = match &self.kind {
            Kind::Any => "any value".into(),
            Kind::Boolean => "boolean".into(),
            Kind::Integer { bits } => format!("int{bits}"),
            Kind::Float { bits: 32 } => "float".into(),
            Kind::Float { .. } => "double".into(),
            Kind::Number => "number".into(),
            Kind::String => "string".into(),
            Kind::Bytes => "bytes".into(),
            Kind::Fixed { size } => format!("fixed({size})"),
            Kind::Enum { .. } => "enum".into(),
            Kind::Array(_) => "array".into(),
            Kind::Map { .. } => "map".into(),
            Kind::Record(_) => "record".into(),
            Kind::Union(branches) if branches.is_empty() => "null".into(),
            Kind::Union(_) => "union".into(),
        };
        match &self.traits().logical {
            Some(logical) => format!("{kind} ({})", printable(logical, 80)),
            None => kind,
        }
    }
}

impl Model {
    pub fn anything(format: Format) -> Self {
        let nodes = vec![Node::new(Kind::Any, Traits::default())];
        Self {
            format,
            nodes,
            root: Slot {
                node: 0,
                nullable: true,
            },
        }
    }

    pub fn node(&self, slot: Slot) -> &Node {
        &self.nodes[slot.node]
    }

    /// The field of that name, if `slot` holds a record that has one.
    pub fn field(&self, slot: Slot, name: &str) -> Option<Slot> {
        let mut fields = self.node(slot).fields().iter();
        fields
            .find(|field| field.name == name)
            .map(|field| field.slot)
    }

    pub fn weight_bytes(&self) -> usize {
        let field = |field: &Field| {
            let aliases = field
                .aliases
                .iter()
                .map(|alias| size_of::<String>() + alias.len());
            size_of::<Field>()
                + field.name.len()
                + field.default.as_ref().map_or(0, |text| text.len())
                + field.oneof.as_ref().map_or(0, |name| name.len())
                + aliases.sum::<usize>()
        };
        let node = |node: &Node| {
            let parts = match &node.kind {
                Kind::Record(fields) => fields.iter().map(field).sum(),
                Kind::Union(branches) => size_of_val(branches.as_slice()),
                _ => 0,
            };
            size_of::<Node>() + parts + node.traits.as_ref().map_or(0, |t| t.weight_bytes())
        };
        self.nodes.iter().map(node).sum()
    }
}
