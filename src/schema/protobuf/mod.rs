//! Protobuf: `.proto` text or a base64 file descriptor, compiled by protox.
//!
//! A registry's schema is a file, and a record names one message in it. The model and the walk are
//! of that message, by default the first. Imports come only from references and bundled files.

mod bundled;
mod decode;
mod encode;
mod file;
mod outline;
mod walk;

use std::collections::{HashMap, VecDeque};

use protox::prost_reflect::{
    Cardinality, FieldDescriptor, Kind as Type, MessageDescriptor, Syntax,
};

pub use decode::{decode, decode_field};
pub use encode::{encode, encode_field};
pub use file::{descriptor, serialized};
pub use outline::{Outline, Selector};
pub use walk::{Field as WireField, Program, delimited, tag};

use super::model::{Field, Kind, Model, Node, NodeId, Slot, Traits};
use super::{Definition, Format};
use walk::{Op, Wire};

pub fn compile(definition: &Definition) -> Result<(Model, Program, Outline), String> {
    let file = descriptor(definition)?;
    let mut builder = Builder::default();
    let root = match &definition.message {
        Some(name) => Some(
            file.parent_pool()
                .get_message_by_name(name)
                .ok_or(format!("it has no message {name}"))?,
        ),
        None => file.messages().next(),
    };
    let node = match root {
        Some(message) => builder.message(&message).0,
        // A file of only enums is a valid import, though no record can be of it.
        None => builder.add(Kind::Record(Vec::new()), Traits::default()),
    };
    let (model, program) = builder.finish(node);
    Ok((model, program, Outline::of_file(&file)))
}

/// A whole file, as a registry compares it. Its root is named after the package, and has a field for
/// each message that the file declares. Messages are named without their package.
pub fn file_model(definition: &Definition) -> Result<Model, String> {
    let file = descriptor(definition)?;
    let mut builder = Builder {
        has_local_names: true,
        ..Builder::default()
    };
    let (mut unseen, mut fields) = (VecDeque::from_iter(file.messages()), Vec::new());
    while let Some(message) = unseen.pop_front() {
        unseen.extend(message.child_messages().filter(|it| !it.is_map_entry()));
        let (node, nullable) = (builder.message(&message).0, false);
        fields.push(Field::new(
            local_name(&message),
            Slot { node, nullable },
            true,
        ));
    }
    let package = Traits {
        name: file
            .file_descriptor_proto()
            .package
            .clone()
            .filter(|it| !it.is_empty()),
        ..Traits::default()
    };
    let root = builder.add(Kind::Record(fields), package);
    Ok(builder.finish(root).0)
}

fn local_name(message: &MessageDescriptor) -> &str {
    match message.is_map_entry() {
        // Its own name is made from that of its field.
        true => "a map's entry",
        false => message.full_name()[message.package_name().len()..].trim_start_matches('.'),
    }
}

#[derive(Default)]
struct Builder {
    nodes: Vec<Node>,
    /// Messages in the order that they were met, which is their order in the program.
    met: Vec<(NodeId, MessageDescriptor)>,
    by_name: HashMap<String, (NodeId, usize)>,
    has_local_names: bool,
}

impl Builder {
    /// Reads the fields of every message that has been met, and of those that they lead to.
    fn finish(mut self, root: NodeId) -> (Model, Program) {
        let mut program = Program::default();
        while let Some((node, message)) = self.met.get(program.messages.len()).cloned() {
            let mut descriptors: Vec<_> = message.fields().collect();
            descriptors.sort_by_key(FieldDescriptor::number);
            let (fields, steps) = descriptors.iter().map(|field| self.field(field)).unzip();
            self.nodes[node].kind = Kind::Record(fields);
            if self.has_local_names {
                let traits = self.nodes[node].traits.get_or_insert_default();
                traits.name = Some(local_name(&message).to_owned());
            }
            program.messages.push(walk::Message::new(steps));
        }
        let model = Model {
            format: Format::Protobuf,
            nodes: self.nodes,
            root: Slot {
                node: root,
                nullable: false,
            },
        };
        (model, program)
    }

    fn add(&mut self, kind: Kind, traits: Traits) -> NodeId {
        self.nodes.push(Node::new(kind, traits));
        self.nodes.len() - 1
    }

    /// Adds a named type once, and gives its node and its place among the messages.
    fn named(&mut self, name: &str, make: impl FnOnce() -> (Kind, Traits)) -> (NodeId, usize) {
        if let Some(known) = self.by_name.get(name) {
            return *known;
        }
        let (kind, mut traits) = make();
        // A Timestamp and a Duration have the same fields.
        let is_well_known = ["google.protobuf.", "google.type.", "confluent.type."]
            .iter()
            .any(|p| name.starts_with(p));
        traits.logical = is_well_known.then(|| name.to_owned());
        traits.name = Some(name.to_owned());
        let added = (self.add(kind, traits), self.met.len());
        self.by_name.insert(name.to_owned(), added);
        added
    }

    fn message(&mut self, message: &MessageDescriptor) -> (NodeId, usize) {
        let (node, index) = self.named(message.full_name(), || (Kind::Any, Traits::default()));
        if index == self.met.len() {
            self.met.push((node, message.clone()));
        }
        (node, index)
    }

    fn field(&mut self, field: &FieldDescriptor) -> (Field, walk::Field) {
        let (mut node, op) = self.value(field);
        let is_repeated = field.cardinality() == Cardinality::Repeated;
        let is_required = field.cardinality() == Cardinality::Required;
        if is_repeated {
            node = self.add(
                Kind::Array(Slot {
                    node,
                    nullable: false,
                }),
                Traits::default(),
            );
        }
        let slot = Slot {
            node,
            nullable: field.supports_presence() && !is_required,
        };
        let number = field.number();
        // proto3's `optional` is compiled to a oneof of one field.
        let oneof = (field.containing_oneof())
            .filter(|_| !field.field_descriptor_proto().proto3_optional());
        (
            Field {
                number: Some(number),
                oneof: oneof.map(|it| it.name().into()),
                ..Field::new(field.name(), slot, !is_required)
            },
            walk::Field {
                number,
                name: field.name().into(),
                op,
                is_repeated,
                is_required,
                is_packed: field.is_packed(),
                is_map: field.is_map(),
                oneof: (field.field_descriptor_proto().oneof_index).map(i32::cast_unsigned),
            },
        )
    }

    fn value(&mut self, field: &FieldDescriptor) -> (NodeId, Op) {
        let integer = |bits| Kind::Integer { bits };
        let [varint, fixed32, fixed64] =
            [Wire::Varint, Wire::Fixed32, Wire::Fixed64].map(Op::Scalar);
        let is_proto3 = field.parent_file().syntax() == Syntax::Proto3;
        let (kind, logical, encoding, op) = match field.kind() {
            Type::Message(message) => {
                let (node, index) = self.message(&message);
                return (
                    node,
                    if field.is_group() {
                        Op::Group(index)
                    } else {
                        Op::Message(index)
                    },
                );
            }
            Type::Enum(enumeration) => {
                let values = enumeration
                    .values()
                    .map(|value| format!("{} = {}", value.name(), value.number()));
                let (node, _) = self.named(enumeration.full_name(), || {
                    let traits = Traits {
                        values: Some(values.collect()),
                        encoding: Some("varint"),
                        ..Traits::default()
                    };
                    (Kind::Enum { has_fallback: true }, traits)
                });
                return (node, varint);
            }
            Type::Bool => (Kind::Boolean, None, "varint", varint),
            Type::Int32 => (integer(32), None, "varint", varint),
            Type::Int64 => (integer(64), None, "varint", varint),
            Type::Uint32 => (integer(32), Some("unsigned"), "varint", varint),
            Type::Uint64 => (integer(64), Some("unsigned"), "varint", varint),
            Type::Sint32 => (integer(32), Some("zigzag"), "zigzag", varint),
            Type::Sint64 => (integer(64), Some("zigzag"), "zigzag", varint),
            Type::Fixed32 => (integer(32), Some("fixed, unsigned"), "fixed32", fixed32),
            Type::Sfixed32 => (integer(32), Some("fixed"), "fixed32", fixed32),
            Type::Fixed64 => (integer(64), Some("fixed, unsigned"), "fixed64", fixed64),
            Type::Sfixed64 => (integer(64), Some("fixed"), "fixed64", fixed64),
            Type::Float => (Kind::Float { bits: 32 }, None, "float", fixed32),
            Type::Double => (Kind::Float { bits: 64 }, None, "double", fixed64),
            // Only proto3 promises that a string is UTF-8.
            Type::String if is_proto3 => (Kind::String, None, "bytes", Op::Text),
            Type::String => (Kind::String, None, "bytes", Op::Bytes),
            Type::Bytes => (Kind::Bytes, None, "bytes", Op::Bytes),
        };
        let traits = Traits {
            logical: logical.map(str::to_owned),
            encoding: Some(encoding),
            ..Traits::default()
        };
        (self.add(kind, traits), op)
    }
}
