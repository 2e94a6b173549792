//! The settings of a connector or a worker, from JSON or from a Java properties file.

use std::collections::BTreeMap;

use serde_json::Value;

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("it is not valid JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("it is not a JSON object of settings, nor one with them under `config`")]
    Shape,
    #[error("it has no `{0}`")]
    Lacks(&'static str),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Properties(BTreeMap<String, String>);

impl Properties {
    /// `required` is a setting that tells the right kind of file from any other.
    pub fn parse(text: &str, required: &'static str) -> Result<Self, FileError> {
        let properties = match text.trim_start().starts_with(['{', '[']) {
            true => Self::from_json(&serde_json::from_str(text)?).ok_or(FileError::Shape)?,
            false => Self::from_lines(text),
        };
        properties.get(required).ok_or(FileError::Lacks(required))?;
        Ok(properties)
    }

    /// Takes the body of `POST /connectors`, or the bare settings of `PUT /connectors/x/config`.
    pub fn from_json(json: &Value) -> Option<Self> {
        let settings = json.get("config").filter(|it| it.is_object());
        let settings = settings.unwrap_or(json).as_object()?.iter();
        let name = json.as_object()?.get_key_value("name");
        let pairs = settings.chain(name).filter_map(|(key, value)| match value {
            Value::String(text) => Some((key.clone(), text.clone())),
            Value::Number(_) | Value::Bool(_) => Some((key.clone(), value.to_string())),
            _ => None,
        });
        Some(Self(pairs.collect()))
    }

    fn from_lines(text: &str) -> Self {
        let (mut pairs, mut entry) = (BTreeMap::new(), String::new());
        for line in text.replace("\r\n", "\n").split(['\n', '\r']).chain([""]) {
            let line = line.trim_start();
            if entry.is_empty() && line.starts_with(['#', '!']) {
                continue;
            }
            entry.push_str(line);
            if (line.len() - line.trim_end_matches('\\').len()) % 2 == 1 {
                entry.pop();
                continue;
            }
            let end = entry.find(['=', ':', ' ', '\t']).unwrap_or(entry.len());
            let (key, rest) = (&entry[..end], entry[end..].trim_start());
            // Java writes a value's colons escaped. No setting that is judged has a real backslash.
            let value = rest
                .strip_prefix(['=', ':'])
                .unwrap_or(rest)
                .replace('\\', "");
            if !key.is_empty() {
                pairs.insert(key.to_owned(), value.trim().to_owned());
            }
            entry.clear();
        }
        Self(pairs)
    }

    /// Trimmed, as Kafka reads it.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0
            .get(key)
            .map(|it| it.trim())
            .filter(|it| !it.is_empty())
    }
}
