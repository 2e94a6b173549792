//! Makes edits in a Protobuf file. Every field keeps its number, and a new one takes the next.
//!
//! A file in text gets the new file's own words for each addition, so that options stay. A file that
//! was registered as a descriptor stays one.

use std::collections::HashSet;
use std::ops::Range;

use base64::prelude::*;
use protox::prost::Message as _;
use protox::prost_reflect::prost_types::field_descriptor_proto::Label;
use protox::prost_reflect::prost_types::{DescriptorProto, OneofDescriptorProto};
use protox::prost_reflect::{
    Cardinality, EnumDescriptor, EnumValueDescriptor, FieldDescriptor, FileDescriptor, Kind,
    MessageDescriptor, Syntax,
};

use super::edits::{Action, Edit, Edits, references_of_both};
use crate::schema::protobuf::descriptor;
use crate::schema::{Definition, Schema};

/// Where a descriptor has a field's number and its label.
const NUMBER: i32 = 3;
const LABEL: i32 = 4;

enum Declaration {
    /// With the number that it takes.
    Field(FieldDescriptor, u32),
    Message(MessageDescriptor),
    Enum(EnumDescriptor),
    Value(EnumValueDescriptor),
}

/// A declaration of the new file, and the path of what takes it in the old one.
type Addition = (Vec<i32>, Declaration);

pub fn edit(old: &Schema, new: &Schema, edits: &Edits) -> Result<Definition, String> {
    let [was, is] = [old, new].map(|it| it.definition());
    let mut finder = Finder {
        old: descriptor(was)?,
        new: descriptor(is)?,
        additions: Vec::new(),
        seen: HashSet::new(),
    };
    let root = |schema: &Schema, file: &FileDescriptor| {
        let model = schema.model().ok()?;
        let name = model.node(model.root).traits().name.as_deref()?;
        file.parent_pool().get_message_by_name(name)
    };
    let roots = root(old, &finder.old).zip(root(new, &finder.new));
    let found = roots.and_then(|(old, new)| finder.message(&old, &new, &edits.fields));
    let is_text = |it: &Definition| BASE64_STANDARD.decode(it.text.trim()).is_err();
    let text = found.and_then(|()| match is_text(was) {
        true => is_text(is).then(|| finder.in_text(&was.text, &is.text))?,
        false => finder.in_descriptor(),
    });
    Ok(Definition {
        text: text.ok_or("its file is laid out in a way that headgate cannot add to")?,
        references: references_of_both(old, new),
        ..was.clone()
    })
}

struct Finder {
    old: FileDescriptor,
    new: FileDescriptor,
    additions: Vec<Addition>,
    /// Full names. `before` and `after` are of one message, which is edited once.
    seen: HashSet<String>,
}

impl Finder {
    fn message(
        &mut self,
        old: &MessageDescriptor,
        new: &MessageDescriptor,
        edits: &[Edit],
    ) -> Option<()> {
        if !self.seen.insert(old.full_name().to_owned()) {
            return Some(());
        }
        (old.parent_file() == self.old && new.parent_file() == self.new).then_some(())?;
        let reserved = old.reserved_ranges().map(|it| it.end - 1);
        let reserved = reserved.filter(|it| *it < 1 << 20);
        let mut number = old.fields().map(|it| it.number()).chain(reserved).max();
        for edit in edits {
            let source = new.get_field_by_name(&edit.source)?;
            let kind = old.get_field_by_name(&edit.name).map(|it| it.kind());
            match (&edit.action, kind, source.kind()) {
                (Action::Add { .. }, ..) => {
                    self.types_of(&source)?;
                    let next = *number.insert(number.unwrap_or(0) + 1);
                    (self.additions).push((old.path().into(), Declaration::Field(source, next)));
                }
                (Action::Record(edits), Some(Kind::Message(old)), Kind::Message(new)) => {
                    self.message(&old, &new, edits)?;
                }
                (Action::Widen { .. }, Some(Kind::Enum(old)), Kind::Enum(new))
                    if old.parent_file() == self.old
                        && self.seen.insert(old.full_name().to_owned()) =>
                {
                    // A value whose name or number is taken is left out, and does not fit.
                    let is_new = |it: &EnumValueDescriptor| {
                        old.get_value(it.number()).is_none()
                            && old.get_value_by_name(it.name()).is_none()
                    };
                    let values = new.values().filter(is_new).map(Declaration::Value);
                    (self.additions).extend(values.map(|it| (old.path().into(), it)));
                }
                _ => {}
            }
        }
        Some(())
    }

    /// Adds the types that a new field needs and that only the new file declares.
    fn types_of(&mut self, field: &FieldDescriptor) -> Option<()> {
        let mut unseen = vec![field.clone()];
        while let Some(field) = unseen.pop() {
            let pool = self.old.parent_pool().clone();
            let (name, parent, file, declaration) = match field.kind() {
                Kind::Message(it) => (
                    it.full_name().to_owned(),
                    it.parent_message(),
                    it.parent_file(),
                    Declaration::Message(it),
                ),
                Kind::Enum(it) => (
                    it.full_name().to_owned(),
                    it.parent_message(),
                    it.parent_file(),
                    Declaration::Enum(it),
                ),
                _ => continue,
            };
            let is_there =
                pool.get_message_by_name(&name).is_some() || pool.get_enum_by_name(&name).is_some();
            if is_there || file != self.new || !self.seen.insert(name) {
                continue;
            }
            if let Declaration::Message(message) = &declaration {
                unseen.extend(message.fields());
            }
            let path = match parent {
                None => Vec::new(),
                Some(parent) => match pool.get_message_by_name(parent.full_name()) {
                    Some(parent) => parent.path().into(),
                    // It comes inside that one.
                    None if self.seen.contains(parent.full_name()) => continue,
                    None => return None,
                },
            };
            self.additions.push((path, declaration));
        }
        Some(())
    }

    fn imports(&self) -> impl Iterator<Item = &String> {
        let [old, new] = [&self.old, &self.new].map(|it| &it.file_descriptor_proto().dependency);
        new.iter().filter(move |it| !old.contains(it))
    }

    fn in_text(&self, old: &str, new: &str) -> Option<String> {
        let words = |path: &[i32]| new.get(span(&self.new, new, path)?);
        let mut insertions = Vec::new();
        for (path, declaration) in &self.additions {
            let text = match declaration {
                Declaration::Field(field, number) => self.field_text(field, *number, new)?,
                // The declaration of its field makes it.
                Declaration::Message(it) if it.is_map_entry() => continue,
                Declaration::Message(it) => words(it.path())?.to_owned(),
                Declaration::Enum(it) => words(it.path())?.to_owned(),
                Declaration::Value(it) => words(it.path())?.to_owned(),
            };
            let at = match &path[..] {
                [] => old.len(),
                path => span(&self.old, old, path)?.end.checked_sub(1)?,
            };
            insertions.push((at, text));
        }
        let imports = self.imports().map(|it| format!("import {it:?};"));
        insertions.extend(imports.map(|text| (old.len(), text)));
        insertions.sort_by_key(|(at, _)| *at);
        let (mut written, mut copied) = (String::new(), 0);
        for (at, text) in insertions {
            written += &format!("{}\n{text}\n", old.get(copied..at)?);
            copied = at;
        }
        Some(written + old.get(copied..)?)
    }

    fn field_text(&self, field: &FieldDescriptor, number: u32, new: &str) -> Option<String> {
        let part = |part| span(&self.new, new, &[field.path(), &[part]].concat());
        let (whole, old_number) = (span(&self.new, new, field.path())?, part(NUMBER)?);
        let (label, start) = match field.cardinality() {
            Cardinality::Required => ("optional", part(LABEL)?.end),
            _ if is_in_oneof(field) => ("optional ", whole.start),
            _ => ("", whole.start),
        };
        let (before, after) = (start..old_number.start, old_number.end..whole.end);
        Some(format!(
            "{label}{}{number}{}",
            new.get(before)?,
            new.get(after)?
        ))
    }

    fn in_descriptor(&self) -> Option<String> {
        let mut file = self.old.file_descriptor_proto().clone();
        file.dependency.extend(self.imports().cloned());
        // The file as a message, whose members have other numbers in a path.
        let mut top = DescriptorProto {
            nested_type: std::mem::take(&mut file.message_type),
            enum_type: std::mem::take(&mut file.enum_type),
            ..DescriptorProto::default()
        };
        for (path, declaration) in &self.additions {
            let mut indexes: Vec<_> = path
                .iter()
                .skip(1)
                .step_by(2)
                .map(|it| *it as usize)
                .collect();
            let of_enum = indexes.pop_if(|_| matches!(declaration, Declaration::Value(_)));
            let scope =
                (indexes.iter()).try_fold(&mut top, |it, at| it.nested_type.get_mut(*at))?;
            match declaration {
                Declaration::Field(field, number) => self.add_field(scope, field, *number),
                Declaration::Message(it) => scope.nested_type.push(it.descriptor_proto().clone()),
                Declaration::Enum(it) => scope.enum_type.push(it.enum_descriptor_proto().clone()),
                Declaration::Value(it) => (scope.enum_type.get_mut(of_enum?)?.value)
                    .push(it.enum_value_descriptor_proto().clone()),
            }
        }
        (file.message_type, file.enum_type) = (top.nested_type, top.enum_type);
        (file.name, file.source_code_info) = (Some("default".into()), None);
        Some(BASE64_STANDARD.encode(file.encode_to_vec()))
    }

    fn add_field(&self, message: &mut DescriptorProto, field: &FieldDescriptor, number: u32) {
        let mut added = field.field_descriptor_proto().clone();
        added.number = Some(number as i32);
        if added.label() == Label::Required {
            added.set_label(Label::Optional);
        }
        // proto3's `optional` is a oneof of one field.
        if added.oneof_index.take().is_some() && self.old.syntax() == Syntax::Proto3 {
            added.proto3_optional = Some(true);
            added.oneof_index = Some(message.oneof_decl.len() as i32);
            message.oneof_decl.push(OneofDescriptorProto {
                name: Some(format!("_{}", field.name())),
                options: None,
            });
        }
        message.field.push(added);
    }
}

fn is_in_oneof(field: &FieldDescriptor) -> bool {
    field.containing_oneof().is_some() && !field.field_descriptor_proto().proto3_optional()
}

/// Where a declaration is in its file's text.
fn span(file: &FileDescriptor, text: &str, path: &[i32]) -> Option<Range<usize>> {
    let locations = &file
        .file_descriptor_proto()
        .source_code_info
        .as_ref()?
        .location;
    let (start, end) = match locations.iter().find(|it| it.path == path)?.span[..] {
        [line, start, end] => ((line, start), (line, end)),
        [line, start, last_line, end] => ((line, start), (last_line, end)),
        _ => return None,
    };
    let offset = |(line, column): (i32, i32)| {
        let lines = text.split_inclusive('\n').take(line as usize);
        lines.map(str::len).sum::<usize>() + column as usize
    };
    Some(offset(start)..offset(end))
}
