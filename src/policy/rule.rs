//! The rules that a record can break. Their names appear in dead letters, metrics and policy
//! files, and never change.

use crate::schema::ChangeKind;

macro_rules! rules {
    ($($variant:ident = $name:literal,)*) => {
        #[derive(Copy, Clone, PartialEq, Eq, Hash, Debug)]
        pub enum Rule { $($variant,)* }

        impl Rule {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

rules! {
    FieldRemoved = "field-removed",
    RequiredFieldAdded = "required-field-added",
    MadeOptional = "made-optional",
    MadeRequired = "made-required",
    TypeWidened = "type-widened",
    TypeNarrowed = "type-narrowed",
    TypeChanged = "type-changed",
    EnumValueRemoved = "enum-value-removed",
    MeaningChanged = "meaning-changed",
    KeyChanged = "key-changed",
    FormatChanged = "format-changed",
    SchemaFrozen = "schema-frozen",
    UnknownFormat = "unknown-format",
    Malformed = "malformed",
    UnknownSchema = "unknown-schema",
    PayloadMismatch = "payload-mismatch",
    RegistryRefused = "registry-refused",
    Oversize = "oversize",
    BrokerRefused = "broker-refused",
    Queued = "queued",
}

impl Rule {
    /// The error lists the names that there are.
    pub fn check_name(name: &str) -> Result<(), String> {
        let names: Vec<_> = Self::ALL.iter().map(|rule| rule.name()).collect();
        match names.contains(&name) {
            true => Ok(()),
            false => Err(names.join(", ")),
        }
    }

    /// The rule that a change to a value's schema breaks, unless it is additive.
    pub fn broken_by(change: ChangeKind) -> Option<Self> {
        Some(match change {
            ChangeKind::FormatChanged => Self::FormatChanged,
            ChangeKind::FieldRemoved => Self::FieldRemoved,
            ChangeKind::TypeChanged => Self::TypeChanged,
            ChangeKind::MeaningChanged => Self::MeaningChanged,
            ChangeKind::TypeNarrowed => Self::TypeNarrowed,
            ChangeKind::TypeWidened => Self::TypeWidened,
            ChangeKind::RequiredFieldAdded => Self::RequiredFieldAdded,
            ChangeKind::MadeRequired => Self::MadeRequired,
            ChangeKind::MadeOptional => Self::MadeOptional,
            ChangeKind::EnumValueRemoved => Self::EnumValueRemoved,
            ChangeKind::OptionalFieldAdded
            | ChangeKind::EnumValueAdded
            | ChangeKind::CapacityRaised
            | ChangeKind::FieldsReordered
            | ChangeKind::DefaultChanged => return None,
        })
    }

    /// Whether approving a pending change can lift it.
    fn is_of_a_change(self) -> bool {
        let mut kinds = ChangeKind::ALL.into_iter();
        matches!(
            self,
            Self::KeyChanged | Self::SchemaFrozen | Self::RegistryRefused
        ) || kinds.any(|kind| Self::broken_by(kind) == Some(self))
    }

    /// Reads the name of such a rule. The error lists them.
    pub fn of_a_change(name: &str) -> Result<Self, String> {
        let name = super::file::normalise(name);
        let rules = Self::ALL.iter().copied().filter(|it| it.is_of_a_change());
        let names = || Vec::from_iter(rules.clone().map(Self::name)).join(", ");
        (rules.clone().find(|it| it.name() == name))
            .ok_or_else(|| format!("use one of {}", names()))
    }

    /// Whether only a column can break it, and never a schema as a whole.
    pub fn needs_a_column(self) -> bool {
        matches!(
            self,
            Self::FieldRemoved
                | Self::RequiredFieldAdded
                | Self::MadeOptional
                | Self::MadeRequired
                | Self::TypeWidened
                | Self::TypeNarrowed
                | Self::EnumValueRemoved
        )
    }

    /// Whether a policy's `allow` list may name it. The others are not headgate's to waive.
    pub fn can_be_allowed(self) -> bool {
        !matches!(
            self,
            Self::SchemaFrozen
                | Self::RegistryRefused
                | Self::Oversize
                | Self::BrokerRefused
                | Self::Queued
        )
    }
}

impl std::fmt::Display for Rule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

/// Why a record is refused.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub struct Violation {
    pub rule: Rule,
    /// The column or the place in the payload; empty when it is the record as a whole.
    pub path: String,
    pub reason: String,
    /// The id of the pending change whose approval lets the record pass.
    pub change: Option<String>,
}
