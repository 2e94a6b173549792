//! Gathers a schema's references, to any depth and within limits. The caller does the fetching.

use std::collections::HashSet;
use std::vec::IntoIter;

use super::api::{MAX_BODY_BYTES, in_context, split_context};
use crate::format::state::registry::{Document, SchemaReference};
use crate::schema::{Definition, Reference, SchemaType};

const MAX_REFERENCES: usize = 1000;
pub const TOO_LARGE: &str = "with its references it is larger than 8 MiB";

/// Every error says why the schema cannot be used.
pub struct Gathering {
    definition: Definition,
    bytes: usize,
    seen: HashSet<SchemaReference>,
    /// Depth first, so that each reference follows those that it needs.
    path: Vec<(Option<Reference>, IntoIter<SchemaReference>)>,
}

impl Gathering {
    /// References that name no context are in that of `subject`.
    pub fn new(subject: &str, root: &Document) -> Result<Self, &'static str> {
        let schema_type = SchemaType::from_registry(root.schema_type.as_deref())
            .ok_or("its type is none of AVRO, JSON and PROTOBUF")?;
        Ok(Self {
            definition: Definition::new(schema_type.into(), root.schema.clone())
                .under_rules(root.rule_set.as_ref()),
            bytes: root.schema.len(),
            seen: HashSet::new(),
            path: vec![(None, links(subject, root))],
        })
    }

    /// The next schema to `supply`, until all are there.
    pub fn wanted(&mut self) -> Option<SchemaReference> {
        loop {
            let (_, links) = self.path.last_mut()?;
            if let Some(link) = links.find(|link| self.seen.insert(link.clone())) {
                return Some(link);
            }
            self.definition.references.extend(self.path.pop()?.0);
        }
    }

    pub fn supply(
        &mut self,
        link: SchemaReference,
        document: &Document,
    ) -> Result<(), &'static str> {
        self.bytes += document.weight_bytes();
        if self.bytes > MAX_BODY_BYTES {
            return Err(TOO_LARGE);
        }
        if self.seen.len() > MAX_REFERENCES {
            return Err("it has more than 1,000 references");
        }
        let reference = Reference {
            name: link.name,
            text: document.schema.clone(),
        };
        self.path
            .push((Some(reference), links(&link.subject, document)));
        Ok(())
    }

    pub fn definition(self) -> Definition {
        self.definition
    }
}

fn links(subject: &str, document: &Document) -> IntoIter<SchemaReference> {
    let mut links = document.links().to_vec();
    for link in &mut links {
        link.subject = in_context(split_context(subject).0, &link.subject);
    }
    links.into_iter()
}
