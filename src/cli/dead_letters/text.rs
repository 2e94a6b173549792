//! Dead letters as lines for a terminal. The caller escapes each line.

use serde_json::Value;

use crate::clock::Time;
use crate::gate::Side;
use crate::ops::dead_letters::browse::{FaultPlace, Shown, Step};
use crate::ops::dead_letters::{Data, Listing, View};
use crate::text::counted;

/// Of one string, or of a key or value that is not JSON. `--json` has all of it.
const SHOWN_CHARS: usize = 400;
const EMPTY: &str = "(empty)";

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
    if !listing.groups.is_empty() {
        lines.push(format!(
            "To discard or replay none that arrive after this list, add --bound {}",
            listing.bound
        ));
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
    let event = &view.event;
    for (side, shown) in [(Side::Key, &event.key), (Side::Value, &event.value)] {
        let fault = event.fault.as_ref().filter(|it| it.side == side);
        let lead = format!("  {:9}", side.to_string());
        let text = match shown {
            Some(Shown::Json(json)) if side == Side::Value || fault.is_some() => {
                let fault = fault.map(|it| (&it.path[..], pointer(it)));
                add_tree(&mut lines, (&lead, 1), json, fault);
                continue;
            }
            Some(Shown::Json(json)) => cut(&json.to_string()),
            Some(Shown::Text(text)) if text.is_empty() => EMPTY.to_owned(),
            Some(Shown::Text(text) | Shown::Hex(text)) => cut(text),
            None => "null".to_owned(),
        };
        lines.push(format!("{lead}{text}"));
    }
    lines.push(String::new());
    lines
}

fn brief(data: Option<&Data>) -> String {
    match data {
        None => "null".to_owned(),
        Some(Data::Json(value)) => cut(&value.to_string()),
        Some(Data::Text(text)) if text.is_empty() => EMPTY.to_owned(),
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

fn pointer(fault: &FaultPlace) -> String {
    match &fault.missing {
        Some(name) => format!("  <-- no `{name}` here"),
        None if fault.path.is_empty() => String::new(),
        None => "  <-- here".to_owned(),
    }
}

/// Adds a value as indented lines. `fault` has the steps from it to a line, and what to add there.
fn add_tree(
    lines: &mut Vec<String>,
    (lead, depth): (&str, usize),
    value: &Value,
    fault: Option<(&[Step], String)>,
) {
    let indent = "  ".repeat(depth);
    let here = fault.as_ref().filter(|(steps, _)| steps.is_empty());
    let here = here.map_or("", |(_, pointer)| pointer);
    let (children, [open, close]): (Vec<_>, _) = match value {
        Value::Object(members) if !members.is_empty() => {
            let child = |(name, value): (&String, _)| {
                let lead = format!("{indent}  {}: ", Value::from(name.as_str()));
                (Step::Member(name.clone()), lead, value)
            };
            (members.iter().map(child).collect(), ['{', '}'])
        }
        Value::Array(items) if !items.is_empty() => {
            let child = |(at, value)| (Step::Item(at), format!("{indent}  "), value);
            (items.iter().enumerate().map(child).collect(), ['[', ']'])
        }
        leaf => return lines.push(format!("{lead}{}{here}", cut(&leaf.to_string()))),
    };
    lines.push(format!("{lead}{open}{here}"));
    for (step, lead, value) in children {
        let inside = fault
            .as_ref()
            .and_then(|(steps, pointer)| Some((steps.strip_prefix(&[step])?, pointer.clone())));
        add_tree(lines, (&lead, depth + 1), value, inside);
    }
    lines.push(format!("{indent}{close}"));
}
