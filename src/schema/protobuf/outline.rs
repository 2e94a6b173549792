//! The messages of a Protobuf file, and which of them a record names.

use protox::prost_reflect::{FileDescriptor, MessageDescriptor};

/// How a record names its message.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub enum Selector {
    /// Positions in the file, and then in each enclosing message.
    Indexes(Vec<usize>),
    Name(String),
}

/// The messages of a file, as a tree.
pub struct Outline {
    full_name: String,
    is_map_entry: bool,
    nested: Vec<Outline>,
}

impl Outline {
    pub(super) fn of_file(file: &FileDescriptor) -> Self {
        Self {
            full_name: String::new(),
            is_map_entry: false,
            nested: file.messages().map(|message| Self::of(&message)).collect(),
        }
    }

    fn of(message: &MessageDescriptor) -> Self {
        Self {
            full_name: message.full_name().to_owned(),
            is_map_entry: message.is_map_entry(),
            nested: message
                .child_messages()
                .map(|child| Self::of(&child))
                .collect(),
        }
    }

    /// The full name of the message that a record selects.
    pub fn select(&self, selector: &Selector) -> Option<&str> {
        let found = match selector {
            Selector::Indexes(indexes) => indexes.iter().try_fold(self, |parent, index| {
                // Serializers differ on whether the hidden message behind a map counts.
                let declared = || parent.nested.iter().filter(|m| !m.is_map_entry).nth(*index);
                parent
                    .nested
                    .get(*index)
                    .filter(|message| !message.is_map_entry)
                    .or_else(declared)
            }),
            Selector::Name(name) => (self.find(&|full| full == name))
                .or_else(|| self.find(&|full| full.rsplit('.').next() == Some(name))),
        };
        found.map(|message| message.full_name.as_str())
    }

    fn find(&self, is_wanted: &dyn Fn(&str) -> bool) -> Option<&Self> {
        (self
            .nested
            .iter()
            .find(|message| is_wanted(&message.full_name)))
        .or_else(|| {
            self.nested
                .iter()
                .find_map(|message| message.find(is_wanted))
        })
    }

    pub fn top_level(&self) -> impl Iterator<Item = &str> {
        self.nested.iter().map(|message| message.full_name.as_str())
    }

    pub fn first(&self) -> Option<&str> {
        self.top_level().next()
    }

    /// Whether a record could name any but the first.
    pub fn offers_a_choice(&self) -> bool {
        self.nested.len() > 1
            || self
                .nested
                .iter()
                .flat_map(|m| &m.nested)
                .any(|m| !m.is_map_entry)
    }
}
