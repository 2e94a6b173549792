//! What a schema says, in the same terms for every format.
//!
//! Types live in one list and point at each other by index, so a recursive or widely shared type
//! takes no more room than its text, and nothing here recurses.

use serde_json::{Map, Value};

use super::{Format, printable};

pub type NodeId = usize;

#[derive(Debug)]
pub struct Model {
    pub format: Format,
    pub nodes: Vec<Node>,
    pub root: Slot,
}

/// A place that holds a value.
#[derive(Copy, Clone, Debug)]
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
}

static NO_TRAITS: Traits = Traits {
    name: None,
    aliases: Vec::new(),
    logical: None,
    scale: None,
    capacity: None,
    values: None,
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
        match &self.node(slot).kind {
            Kind::Record(fields) => fields.iter().find(|f| f.name == name).map(|f| f.slot),
            _ => None,
        }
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
