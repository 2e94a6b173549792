//! What a connector's transforms do to a table's topic and to its deletes, as far as their settings
//! tell. One with a predicate on anything but the topic's name is taken to do nothing.

use fancy_regex::Regex;

use super::Connector;
use crate::cdc::TableName;

enum Effect {
    /// The expression, and its replacement.
    Route(Regex, String),
    /// Flattening that marks a row as deleted, and writes no tombstone after it.
    Rewrite,
}

struct Transform {
    /// Whether the topic must match, or must not.
    predicate: Option<(Regex, bool)>,
    effect: Effect,
}

pub struct Transforms<'a> {
    connector: &'a Connector,
    steps: Vec<Transform>,
}

/// Java's `matches`: the expression must cover the whole name.
pub(super) fn whole_match(pattern: &str) -> Option<Regex> {
    Regex::new(&format!("^(?:{pattern})$")).ok()
}

/// In Java `$1_a` is a group and then text, and a backslash quotes. A group's number takes further
/// digits for as long as it stays below `groups`.
fn replacement(java: &str, groups: usize) -> String {
    let (mut ours, mut chars) = (String::new(), java.chars().peekable());
    while let Some(c) = chars.next() {
        match (c, chars.peek().and_then(|it| it.to_digit(10))) {
            ('$', Some(first)) => {
                let mut group = first as usize;
                chars.next();
                while let Some(digit) = chars.peek().and_then(|it| it.to_digit(10))
                    && group * 10 + (digit as usize) < groups
                {
                    group = group * 10 + digit as usize;
                    chars.next();
                }
                ours += &format!("${{{group}}}");
            }
            ('\\', _) if chars.next_if_eq(&'$').is_some() => ours += "$$",
            ('\\', _) => ours.extend(chars.next()),
            _ => ours.push(c),
        }
    }
    ours
}

impl Transform {
    fn new(connector: &Connector, name: &str) -> Option<Self> {
        let get = |key: &str| connector.transform_setting(name, key);
        let route = |regex, to| {
            let regex = whole_match(get(regex)?)?;
            let to = replacement(get(to)?, regex.captures_len());
            Some(Effect::Route(regex, to))
        };
        let is = |key, word: &str| get(key).map(|it| it.eq_ignore_ascii_case(word));
        // The older settings count only in the absence of the one that has replaced them.
        let rewrites = is("delete.tombstone.handling.mode", "rewrite").unwrap_or_else(|| {
            is("delete.handling.mode", "rewrite") == Some(true)
                && is("drop.tombstones", "false") != Some(true)
        });
        let effect = match get("type")?.rsplit('.').next()? {
            "RegexRouter" => route("regex", "replacement")?,
            "ByLogicalTableRouter" | "ToLogicalTopicRouter" => {
                route("topic.regex", "topic.replacement")?
            }
            _ if rewrites => Effect::Rewrite,
            _ => return None,
        };
        let mut predicate = None;
        if let Some(name) = get("predicate") {
            let pattern = connector
                .settings
                .get(&format!("predicates.{name}.pattern"));
            let is_negated = get("negate").is_some_and(|it| it.eq_ignore_ascii_case("true"));
            predicate = Some((whole_match(pattern?)?, !is_negated));
        }
        Some(Self { predicate, effect })
    }
}

impl<'a> Transforms<'a> {
    pub fn of(connector: &'a Connector) -> Self {
        let names = connector.settings.list("transforms");
        let steps = names.filter_map(|name| Transform::new(connector, name));
        Self {
            connector,
            steps: steps.collect(),
        }
    }

    pub fn routes(&self) -> bool {
        (self.steps.iter()).any(|it| matches!(it.effect, Effect::Route(..)))
    }

    pub fn topic(&self, table: &TableName) -> String {
        self.apply(table).0
    }

    /// Whether a tombstone follows each delete event.
    pub fn writes_tombstones(&self, table: &TableName) -> bool {
        !(self.connector.settings).lists("tombstones.on.delete", "false") && !self.apply(table).1
    }

    /// The topic, and whether deletes are rewritten.
    fn apply(&self, table: &TableName) -> (String, bool) {
        let (mut topic, mut is_rewritten) = (self.connector.default_topic(table), false);
        for Transform { predicate, effect } in &self.steps {
            let holds =
                |(regex, wanted): &(Regex, bool)| regex.is_match(&topic).ok() == Some(*wanted);
            match effect {
                _ if !predicate.as_ref().is_none_or(holds) => {}
                Effect::Rewrite => is_rewritten = true,
                Effect::Route(regex, to) => {
                    if let Ok(routed) = regex.try_replacen(&topic, 1, to.as_str()) {
                        topic = routed.into_owned();
                    }
                }
            }
        }
        (topic, is_rewritten)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cdc::Properties;

    #[test]
    fn a_replacement_is_read_as_java_reads_it() {
        assert_eq!(replacement("$10_a", 2), "${1}0_a");
        assert_eq!(replacement("$10_a", 11), "${10}_a");
        assert_eq!(replacement(r"\$1\.", 2), "$$1.");
    }

    #[test]
    fn the_older_settings_for_rewritten_deletes_leave_out_tombstones_too() {
        let writes_tombstones = |drops: &str| {
            let settings = json!({
                "transforms": "flat",
                "transforms.flat.type": "io.debezium.transforms.ExtractNewRecordState",
                "transforms.flat.delete.handling.mode": "rewrite",
                "transforms.flat.drop.tombstones": drops,
            });
            let connector = Connector::new("shop", Properties::from_json(&settings).unwrap());
            let (schema, table) = ("public".into(), "orders".into());
            Transforms::of(&connector).writes_tombstones(&TableName { schema, table })
        };
        assert_eq!(["true", "false"].map(writes_tombstones), [false, true]);
    }

    #[test]
    fn routers_apply_in_order_where_their_predicates_hold() {
        let settings = json!({
            "topic.prefix": "shop",
            "transforms": "merge, rename",
            "transforms.merge.type": "io.debezium.transforms.ByLogicalTableRouter",
            "transforms.merge.topic.regex": r"(.*)_\d",
            "transforms.merge.topic.replacement": "$1_all",
            "transforms.rename.type": "org.apache.kafka.connect.transforms.RegexRouter",
            "transforms.rename.regex": r"shop\.public\.(?<table>.*)",
            "transforms.rename.replacement": r"cdc\.${table}",
            "transforms.rename.predicate": "own",
            "transforms.rename.negate": "true",
            "predicates.own.pattern": ".*log",
        });
        let connector = Connector::new("shop", Properties::from_json(&settings).unwrap());
        for (table, topic) in [
            ("orders_1", "cdc.orders_all"),
            ("orders_12", "cdc.orders_12"),
            ("log", "shop.public.log"),
        ] {
            let (schema, table) = ("public".into(), table.into());
            assert_eq!(
                Transforms::of(&connector).topic(&TableName { schema, table }),
                topic
            );
        }
    }
}
