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
            let (key, rest) = entry.split_at(end_of_key(&entry));
            let rest = rest.trim_start();
            let value = unescape(rest.strip_prefix(['=', ':']).unwrap_or(rest));
            if !key.is_empty() {
                pairs.insert(unescape(key), value.trim().to_owned());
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

    /// The items of a setting that has commas between them.
    pub fn list(&self, key: &str) -> impl Iterator<Item = &str> + use<'_> {
        let items = self.get(key).unwrap_or_default().split(',');
        items.map(str::trim).filter(|it| !it.is_empty())
    }

    /// Whether `word`, in any case, is the setting or one of its items.
    pub fn lists(&self, key: &str, word: &str) -> bool {
        self.list(key).any(|it| it.eq_ignore_ascii_case(word))
    }

    pub fn starting_with<'a>(
        &'a self,
        prefix: &'a str,
    ) -> impl Iterator<Item = (&'a str, &'a str)> {
        let keys = self.0.keys().filter(move |it| it.starts_with(prefix));
        keys.filter_map(|key| Some((&**key, self.get(key)?)))
    }
}

/// Whether a setting refers to a config provider, as `${env:HOST}` does. Only the worker can
/// resolve that.
pub fn has_placeholder(value: &str) -> bool {
    value.contains("${")
}

fn end_of_key(entry: &str) -> usize {
    let mut is_escaped = false;
    let end = entry.find(|c| {
        let is_end = !is_escaped && ['=', ':', ' ', '\t'].contains(&c);
        is_escaped = !is_escaped && c == '\\';
        is_end
    });
    end.unwrap_or(entry.len())
}

/// As `java.util.Properties` does it: a backslash before any other character is dropped.
fn unescape(text: &str) -> String {
    let (mut units, mut chars) = (Vec::new(), text.chars());
    while let Some(c) = chars.next() {
        let is_escape = c == '\\';
        let c = match if is_escape { chars.next() } else { Some(c) } {
            Some('t') if is_escape => '\t',
            Some('n') if is_escape => '\n',
            Some('r') if is_escape => '\r',
            Some('f') if is_escape => '\x0c',
            Some('u') if is_escape => {
                let digits = String::from_iter(chars.by_ref().take(4));
                units.push(u16::from_str_radix(&digits, 16).unwrap_or(0xfffd));
                continue;
            }
            Some(c) => c,
            None => break,
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16_lossy(&units)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shape_of_file_gives_the_same_settings() {
        let parse = |text| Properties::parse(text, "connector.class");
        let flat =
            parse(r#"{"name": "a", "connector.class": "B", "url": "http://c:1", "n": 5}"#).unwrap();
        let wrapped = r#"{"name": "a", "config": {"connector.class": "B", "url": "http://c:1", "n": "5"}, "tasks": []}"#;
        let lines = "# n=6 \\\r\nname : a\r\n\r\n connector.class B\r\\u0075rl=http\\://\\\n    c:1\nn = 5 ";
        assert_eq!(
            [parse(wrapped).unwrap(), parse(lines).unwrap()],
            [flat.clone(), flat]
        );
        for (text, cause) in [
            ("{\"a\": 1,}", "line 1 column 9"),
            ("[]", "JSON object"),
            ("", "connector.class"),
        ] {
            assert!(
                parse(text).unwrap_err().to_string().contains(cause),
                "{text}"
            );
        }
    }
}
