//! A type as a table would declare it. Events do not say the source's own type, so this is the
//! nearest in PostgreSQL's and MySQL's common words.

use super::diff::Change;
use super::fault::ITEMS;
use super::model::{Kind, Model, Node, Slot};
use super::row::Logical;
use crate::text::printable;

/// Types inside types. Those further in are named only by their kind.
const MAX_DEPTH: usize = 2;
/// Of an enumeration's values, or a union's branches.
const MAX_LISTED: usize = 6;

impl Model {
    pub fn sql_type(&self, slot: Slot) -> String {
        self.sql_type_within(self.node(slot), MAX_DEPTH)
    }

    /// The names of two types, with their encodings where nothing else tells them apart. `None` if
    /// not even those do.
    pub fn sql_types_apart(old: (&Self, Slot), new: (&Self, Slot)) -> Option<[String; 2]> {
        let plain = [old, new].map(|(model, slot)| model.sql_type(slot));
        let encoded = [old, new].map(|(model, slot)| {
            let node = model.node(slot);
            let wire = node.traits().encoding.map(|it| format!(", {it}"));
            let (name, wire) = (model.sql_type(slot), wire.unwrap_or_default());
            format!("{name} as {}{wire}", node.describe())
        });
        [plain, encoded].into_iter().find(|[from, to]| from != to)
    }

    /// What the path of a [`Change`] names, from the record at `slot` on.
    pub fn at(&self, slot: Slot, path: &str) -> Option<Slot> {
        let step = |slot, step: &str| {
            let name = step.trim_end_matches(ITEMS);
            let depth = (step.len() - name.len()) / ITEMS.len();
            (0..depth).try_fold(self.field(slot, name)?, |slot, _| {
                match self.node(slot).kind {
                    Kind::Array(values) | Kind::Map { values, .. } => Some(values),
                    _ => None,
                }
            })
        };
        // A column's own name can hold a dot.
        (self.field(slot, path)).or_else(|| path.split('.').try_fold(slot, step))
    }

    fn sql_type_within(&self, node: &Node, depth: usize) -> String {
        let inner = |node: &Node| match depth {
            0 => node.describe(),
            _ => self.sql_type_within(node, depth - 1),
        };
        if let (Some(Logical::Wrapper), [only]) = (Logical::of(node), node.fields()) {
            return inner(self.node(only.slot));
        }
        if let Some(name) = by_meaning(node) {
            return name;
        }
        let sized = |name: &str, plain: &str| match node.traits().capacity {
            // PostgreSQL gives its unbounded types the largest length there is.
            Some(length) if length < i64::from(i32::MAX) => format!("{name}({length})"),
            _ => plain.to_owned(),
        };
        match &node.kind {
            Kind::Integer { bits } => {
                let name = match bits {
                    ..=8 => "tinyint",
                    9..=16 => "smallint",
                    17..=32 => "integer",
                    _ => "bigint",
                };
                format!(
                    "{name}{}",
                    if node.is_unsigned() { " unsigned" } else { "" }
                )
            }
            Kind::Float { bits: 32 } => "real".into(),
            Kind::Float { .. } => "double".into(),
            Kind::String => sized("varchar", "text"),
            Kind::Bytes => sized("varbinary", "binary"),
            Kind::Fixed { size } => format!("binary({size})"),
            Kind::Array(items) => format!("{}[]", inner(self.node(*items))),
            Kind::Map { values, .. } => format!("map of {}", inner(self.node(*values))),
            Kind::Union(branches) if (1..=MAX_LISTED).contains(&branches.len()) => {
                Vec::from_iter(branches.iter().map(|it| inner(&self.nodes[*it]))).join(" or ")
            }
            _ => node.describe(),
        }
    }
}

impl Node {
    /// Which of a type's numbers differ in `new`, each as in "scale 2 to 4".
    pub fn numbers_to(&self, new: &Self) -> Vec<String> {
        let is_decimal = |node| Logical::of(node).is_some_and(Logical::is_decimal);
        let capacity = match (is_decimal(self), is_decimal(new)) {
            (true, true) => "precision",
            (false, false) if self.describe() == new.describe() => "length",
            _ => return Vec::new(),
        };
        let (was, is) = (self.traits(), new.traits());
        let pairs = [
            ("scale", was.scale.zip(is.scale)),
            (capacity, was.capacity.zip(is.capacity)),
        ];
        let differing = pairs.into_iter().filter_map(|(name, pair)| {
            let (from, to) = pair.filter(|(from, to)| from != to)?;
            Some(format!("{name} {from} to {to}"))
        });
        differing.collect()
    }
}

impl Change {
    /// Whether it says that a place has another type, scale, precision or length.
    pub fn is_of_type(&self) -> bool {
        let openings = [
            "changed from ",
            "changed its scale",
            "changed its precision",
        ];
        !self.path.is_empty() && openings.iter().any(|it| self.what.starts_with(it))
    }
}

/// `None` for a type that means no more than its kind.
fn by_meaning(node: &Node) -> Option<String> {
    let traits = node.traits();
    let logical = traits.logical.as_deref().unwrap_or_default();
    let short = logical.rsplit('.').next().unwrap_or_default();
    let moment = |name: &str, unit: Option<i128>, is_zoned: bool| {
        // These two write a column with no zone as if it were in UTC.
        let is_plain = short.starts_with("Iso") || logical.starts_with("org.apache.kafka.");
        let zone = if is_zoned && !is_plain { "tz" } else { "" };
        let digits = unit.map(|nanos| format!("({})", 9 - nanos.ilog10()));
        format!("{name}{zone}{}", digits.unwrap_or_default())
    };
    Some(match (Logical::of(node), &traits.values) {
        _ if short.ends_with("Duration") || short == "Interval" => "interval".into(),
        (Some(it), _) if it.is_decimal() => match (traits.capacity, traits.scale) {
            (Some(precision), Some(scale)) => format!("decimal({precision},{scale})"),
            (None, Some(scale)) => format!("decimal with scale {scale}"),
            (_, None) => "decimal".into(),
        },
        (Some(Logical::Date { .. }), _) => "date".into(),
        (Some(Logical::Time { unit, is_zoned }), _) => moment("time", unit, is_zoned),
        (Some(Logical::Timestamp { unit, is_zoned }), _) => moment("timestamp", unit, is_zoned),
        (Some(Logical::Json | Logical::AnyValue), _) => "json".into(),
        (Some(Logical::Uuid), _) => "uuid".into(),
        (_, Some(values)) => {
            let name = if short == "EnumSet" { "set" } else { "enum" };
            match values.len() {
                ..=MAX_LISTED => format!("{name}({})", printable(&values.join(","), 200)),
                count => format!("{name} of {count} values"),
            }
        }
        _ if short == "Bits" => {
            (traits.capacity).map_or("bit".into(), |length| format!("bit({length})"))
        }
        _ if logical.starts_with("io.debezium.") => printable(&short.to_lowercase(), 80),
        _ => return None,
    })
}
