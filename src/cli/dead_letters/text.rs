//! Dead letters as lines for a terminal. The caller escapes each line.

use serde_json::Value;

use crate::clock::Time;
use crate::ops::dead_letters::{Data, Listing, View};
use crate::text::counted;

/// Of one string, or of a key or value that is not JSON. `--json` has all of it.
const SHOWN_CHARS: usize = 400;
const FAULT: &str = "  <-- here";

fn time(ms: i64) -> String {
    Time(ms).in_whole_seconds()
}

pub fn listing(listing: &Listing) -> Vec<String> {
    let mut lines = Vec::new();
    let widths = listing
        .groups
        .iter()
        .map(|it| (it.topic.len(), it.rule.len()));
    let (topics, rules) = widths.fold((5, 4), |a, b| (a.0.max(b.0.min(249)), a.1.max(b.1.min(40))));
    let row = |[topic, rule, change, count, first, last]: [&str; 6]| {
        format!("{topic:topics$}  {rule:rules$}  {change:12}  {count:>8}  {first:20}  {last}")
    };
    lines.push(match listing.groups.is_empty() {
        true => "No dead letters.".to_owned(),
        false => row(["TOPIC", "RULE", "CHANGE", "COUNT", "FIRST", "LAST"]),
    });
    for group in &listing.groups {
        let (change, count) = (group.change.as_deref(), group.count.to_string());
        let (first, last) = (time(group.first_ms), time(group.last_ms));
        lines.push(row([
            &group.topic,
            &group.rule,
            change.unwrap_or("-"),
            &count,
            &first,
            &last,
        ]));
        lines.push(format!("  {}", group.reason));
    }
    if listing.unreadable > 0 {
        lines.push(format!(
            "Not listed: {} that something else or a newer headgate wrote to the topic.",
            counted(listing.unreadable, "record")
        ));
    }
    lines
}

pub fn letter(view: &View) -> Vec<String> {
    let mut lines = vec![format!("dead letter {}", view.id)];
    let mut field = |name: &str, text: &str| {
        lines.extend((!text.is_empty()).then(|| format!("  {name:9}{text}")));
    };
    let View {
        topic,
        partition,
        position,
        ..
    } = view;
    field(
        "topic",
        &format!("{topic}, partition {partition}, before offset {position}"),
    );
    field(
        "refused",
        &format!(
            "{} by policy `{}`",
            time(view.dead_lettered_ms),
            view.policy
        ),
    );
    field("rule", &view.rule);
    field("path", &view.path);
    field("reason", &view.reason);
    field("change", view.change.as_deref().unwrap_or_default());
    let resolved = view.resolved_ms.zip(view.resolved_by.as_ref());
    let resolved = resolved.map(|(ms, by)| format!(" at {} by {by}", time(ms)));
    field(
        "status",
        &format!("{}{}", view.status, resolved.unwrap_or_default()),
    );
    field("why", view.resolved_why.as_deref().unwrap_or_default());
    field("damage", view.damage.as_deref().unwrap_or_default());
    for (name, value) in &view.headers {
        field("header", &format!("{name}: {}", brief(value.as_ref())));
    }
    let readable_key = view.readable_key.as_ref().map(|key| cut(&key.to_string()));
    field(
        "key",
        &readable_key.unwrap_or_else(|| brief(view.key.as_ref())),
    );
    match (&view.readable_value, &view.value) {
        (Some(value), _) | (_, Some(Data::Json(value))) => {
            let mut tree = Tree::default();
            tree.add(&format!("  {:9}", "value"), value, "", 1);
            tree.point_at(&view.path);
            lines.extend(tree.lines.into_iter().map(|(_, line)| line));
        }
        (_, other) => field("value", &brief(other.as_ref())),
    }
    lines.push(String::new());
    lines
}

fn brief(data: Option<&Data>) -> String {
    match data {
        None => "null".to_owned(),
        Some(Data::Json(value)) => cut(&value.to_string()),
        Some(Data::Text(text)) if text.is_empty() => "(empty)".to_owned(),
        Some(Data::Text(text)) => cut(text),
        Some(Data::Base64(text)) => format!("base64 {}", cut(text)),
    }
}

fn cut(text: &str) -> String {
    match text.char_indices().nth(SHOWN_CHARS) {
        Some((end, _)) => format!("{}… ({} bytes in all)", &text[..end], text.len()),
        None => text.to_owned(),
    }
}

/// A value as indented lines, each with the path of what it opens.
#[derive(Default)]
struct Tree {
    lines: Vec<(Option<String>, String)>,
}

impl Tree {
    fn add(&mut self, lead: &str, value: &Value, path: &str, depth: usize) {
        let (indent, here) = ("  ".repeat(depth), Some(path.to_owned()));
        let (children, brackets): (Vec<_>, _) = match value {
            Value::Object(members) if !members.is_empty() => {
                let child = |(name, value): (&String, _)| {
                    let lead = format!("{indent}  {}: ", Value::from(name.as_str()));
                    (lead, value, format!("{path}.{name}"))
                };
                (members.iter().map(child).collect(), ['{', '}'])
            }
            Value::Array(items) if !items.is_empty() => {
                let child = |(at, value)| (format!("{indent}  "), value, format!("{path}[{at}]"));
                (items.iter().enumerate().map(child).collect(), ['[', ']'])
            }
            leaf => {
                return self
                    .lines
                    .push((here, format!("{lead}{}", cut(&leaf.to_string()))));
            }
        };
        self.lines.push((here, format!("{lead}{}", brackets[0])));
        for (lead, value, path) in children {
            self.add(&lead, value, &path, depth + 1);
        }
        self.lines.push((None, format!("{indent}{}", brackets[1])));
    }

    /// A fault's path leads from the top, and a schema change's from the row. What is not there is
    /// pointed out at the object that lacks it.
    fn point_at(&mut self, fault: &str) {
        let fault = fault.trim_start_matches('$').trim_start_matches('.');
        let fault = fault.strip_prefix("payload.").unwrap_or(fault);
        if fault.is_empty() {
            return;
        }
        let (parent, name) = fault.rsplit_once('.').unwrap_or(("", fault));
        let lacks = format!("  <-- no `{name}` here");
        let places = [(fault, FAULT), (parent, &lacks)]
            .into_iter()
            .flat_map(|(path, note)| {
                [".after", ".before", ""].map(|root| (format!("{root}.{path}"), note))
            });
        for (place, note) in places {
            let place = Some(place.trim_end_matches('.'));
            let mut lines = self.lines.iter_mut();
            if let Some((_, line)) = lines.find(|(path, line)| {
                path.as_deref() == place && (note == FAULT || line.ends_with('{'))
            }) {
                return line.push_str(note);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pointed(value: Value, path: &str) -> Vec<String> {
        let mut tree = Tree::default();
        tree.add("", &value, "", 0);
        tree.point_at(path);
        let lines = tree
            .lines
            .into_iter()
            .map(|(_, line)| line.trim().to_owned());
        lines.filter(|line| line.contains("<--")).collect()
    }

    #[test]
    fn the_fault_is_pointed_at_once() {
        let event = || json!({"before": null, "after": {"id": "x", "tags": [1, "b"]}});
        assert_eq!(pointed(event(), "after.id"), [r#""id": "x"  <-- here"#]);
        assert_eq!(pointed(event(), "id"), [r#""id": "x"  <-- here"#]);
        assert_eq!(pointed(event(), "after.tags[1]"), [r#""b"  <-- here"#]);
        assert_eq!(
            pointed(event(), "email"),
            [r#""after": {  <-- no `email` here"#]
        );
        assert_eq!(pointed(json!({"id": 1}), "note"), ["{  <-- no `note` here"]);
        assert!(pointed(event(), "").is_empty());
    }
}
