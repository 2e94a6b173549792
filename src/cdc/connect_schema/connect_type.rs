//! A schema of Kafka Connect, before a converter has written it.

pub const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";

#[derive(Clone, Debug, PartialEq)]
pub struct ConnectType {
    pub base: Base,
    pub name: Option<String>,
    pub parameters: Vec<(&'static str, String)>,
    pub is_optional: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Base {
    Boolean,
    Integer {
        bits: u8,
    },
    Float,
    Double,
    String,
    Bytes,
    Array(Box<ConnectType>),
    /// The keys and the values.
    Map(Box<[ConnectType; 2]>),
    Struct(Vec<(&'static str, ConnectType)>),
}

impl Base {
    pub fn unnamed(self) -> ConnectType {
        ConnectType {
            base: self,
            name: None,
            parameters: Vec::new(),
            is_optional: false,
        }
    }

    pub fn named(self, name: impl Into<String>) -> ConnectType {
        ConnectType {
            name: Some(name.into()),
            ..self.unnamed()
        }
    }

    pub fn optional(self) -> ConnectType {
        self.unnamed().optional()
    }
}

impl ConnectType {
    pub fn optional(mut self) -> Self {
        self.is_optional = true;
        self
    }

    pub fn with(mut self, parameter: &'static str, value: impl ToString) -> Self {
        self.parameters.push((parameter, value.to_string()));
        self
    }

    pub fn number(&self, parameter: &str) -> Option<i64> {
        let found = self.parameters.iter().find(|it| it.0 == parameter)?;
        found.1.parse().ok()
    }

    pub fn is_decimal(&self) -> bool {
        self.name.as_deref() == Some(DECIMAL)
    }
}
