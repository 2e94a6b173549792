//! Compiles a Protobuf file with its imports, from text or from a base64 descriptor alike.
//!
//! Custom options are dropped. They do not affect the encoding, and interpreting one recurses as
//! deep as its author likes.

use std::collections::HashMap;

use base64::prelude::*;
use protox::file::{File, FileResolver, GoogleFileResolver};
use protox::prost::Message as _;
use protox::prost_reflect::FileDescriptor;
use protox::prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto,
    UninterpretedOption,
};

use super::bundled;
use crate::schema::{Definition, with_deep_stack};

const ROOT_FILE: &str = "schema.headgate.proto";
/// protox follows imports by recursion.
const MAX_IMPORTS: usize = 1000;
const MAX_NAME_BYTES_PER_BYTE: usize = 32;

/// The compiled file, with everything that it imports.
pub fn descriptor(definition: &Definition) -> Result<FileDescriptor, String> {
    if definition.references.len() > MAX_IMPORTS {
        return Err(format!(
            "it has more imports than the limit of {MAX_IMPORTS}"
        ));
    }
    let references = definition
        .references
        .iter()
        .map(|r| (r.name.clone(), r.text.clone()));
    let files = Files(
        references
            .chain([(ROOT_FILE.into(), definition.text.clone())])
            .collect(),
    );
    with_deep_stack(|| {
        let mut compiler = protox::Compiler::with_file_resolver(files);
        // Its Debug form is the one with the line and column.
        let located = |error| {
            let text = format!("{error:?}").replace(&format!("{ROOT_FILE}: "), "");
            text.replace(&format!("{ROOT_FILE}:"), "line ")
        };
        compiler.open_file(ROOT_FILE).map_err(located)?;
        Ok(compiler
            .descriptor_pool()
            .get_file_by_name(ROOT_FILE)
            .ok_or("it has no file")?)
    })
}

/// The file as a base64 descriptor, which is the same for its text and for a descriptor of it.
pub fn serialized(definition: &Definition) -> Option<String> {
    let mut file = descriptor(definition).ok()?.file_descriptor_proto().clone();
    // The name that Confluent's registry gives every file.
    (file.name, file.source_code_info) = (Some("default".into()), None);
    Some(BASE64_STANDARD.encode(file.encode_to_vec()))
}

struct Files(HashMap<String, String>);

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let Some(text) = self.0.get(name).cloned().or_else(|| bundled::source(name)) else {
            return GoogleFileResolver::new().open_file(name);
        };
        // Source text always has a space or a semicolon, which base64 never does.
        let mut file = match BASE64_STANDARD.decode(text.trim()) {
            Ok(encoded) => FileDescriptorProto::decode(&encoded[..]).map_err(protox::Error::new)?,
            Err(_) => File::from_source(name, &text)?.into(),
        };
        file.name = Some(name.to_owned());
        // Every declaration is given its full name, so one long package is paid for many times.
        let scope = file.package().len() + name.len();
        let declarations = file.extension.len()
            + file
                .service
                .iter()
                .map(|s| 1 + s.method.len())
                .sum::<usize>();
        let longest_service = file
            .service
            .iter()
            .map(|s| s.name().len())
            .max()
            .unwrap_or(0);
        let names = (scope + longest_service) * declarations
            + name_bytes(scope, &file.message_type, &file.enum_type);
        if names > MAX_NAME_BYTES_PER_BYTE * text.len() {
            return Err(protox::Error::new(
                "its names are too long for how many declarations it has",
            ));
        }
        strip_file(&mut file);
        Ok(file.into())
    }
}

/// The length of the enclosing names, summed over every declaration in a scope.
fn name_bytes(scope: usize, messages: &[DescriptorProto], enums: &[EnumDescriptorProto]) -> usize {
    let of_message = |message: &DescriptorProto| {
        let inner = scope + message.name().len();
        let members = 1 + message.field.len() + message.extension.len() + message.oneof_decl.len();
        // The model gives each field of a oneof that oneof's name.
        let longest_oneof = message.oneof_decl.iter().map(|it| it.name().len()).max();
        let in_oneofs = message
            .field
            .iter()
            .filter(|it| it.oneof_index.is_some() && !it.proto3_optional());
        inner * members
            + longest_oneof.unwrap_or(0) * in_oneofs.count()
            + name_bytes(inner, &message.nested_type, &message.enum_type)
    };
    let of_enums = enums
        .iter()
        .map(|enumeration| scope * (1 + enumeration.value.len()));
    messages.iter().map(of_message).chain(of_enums).sum()
}

fn is_built_in(option: &UninterpretedOption) -> bool {
    option.aggregate_value.is_none() && matches!(&option.name[..], [name] if !name.is_extension)
}

/// Each kind of declaration has an options type of its own, with no trait in common.
macro_rules! strip_options {
    ($declarations:expr) => {
        for declaration in $declarations {
            if let Some(options) = &mut declaration.options {
                options.uninterpreted_option.retain(is_built_in);
            }
            declaration
                .options
                .take_if(|options| *options == Default::default());
        }
    };
}

fn strip_file(file: &mut FileDescriptorProto) {
    strip_options!([&mut *file]);
    strip_options!(&mut file.service);
    strip_options!(
        file.service
            .iter_mut()
            .flat_map(|service| &mut service.method)
    );
    strip_scope(
        &mut file.message_type,
        &mut file.enum_type,
        &mut file.extension,
    );
}

fn strip_scope(
    messages: &mut [DescriptorProto],
    enums: &mut [EnumDescriptorProto],
    extensions: &mut [FieldDescriptorProto],
) {
    strip_options!(extensions);
    strip_options!(&mut *enums);
    strip_options!(
        enums
            .iter_mut()
            .flat_map(|enumeration| &mut enumeration.value)
    );
    strip_options!(&mut *messages);
    for message in messages {
        strip_options!(&mut message.field);
        strip_options!(&mut message.oneof_decl);
        strip_options!(&mut message.extension_range);
        strip_scope(
            &mut message.nested_type,
            &mut message.enum_type,
            &mut message.extension,
        );
    }
}
