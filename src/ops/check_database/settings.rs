//! The settings that shape a table's events: a connector's, or what the baselines tell of them.

use std::collections::HashSet;

use crate::cdc::{
    BigintUnsignedMode, BinaryMode, Converter, DecimalMode, Engine, HstoreMode, IntervalMode,
    Modes, TimeMode, row_or_root,
};
use crate::ops::connectors::Connector;
use crate::policy::Side;
use crate::schema::{Format, Kind, Schema};
use crate::text::printable;

/// The transforms that leave each column as it is, by the last part of their class's name.
const HARMLESS_TRANSFORMS: &[&str] = &[
    "ByLogicalTableRouter",
    "ContentBasedRouter",
    "DropHeaders",
    "ExtractChangedRecordState",
    "ExtractNewRecordState",
    "Filter",
    "InsertHeader",
    "PartitionRouting",
    "RegexRouter",
    "SetSchemaMetadata",
    "TimestampRouter",
    "ToLogicalTopicRouter",
];

/// The names of the columns' types in some baselines, each of which only some modes give.
#[derive(Default)]
pub struct TypesSeen(HashSet<String>);

impl TypesSeen {
    pub fn add(&mut self, schema: &Schema) {
        let Ok(model) = schema.model() else { return };
        for field in model.node(row_or_root(model)).fields() {
            let node = match model.node(field.slot) {
                array if let Kind::Array(items) = array.kind => model.node(items),
                node => node,
            };
            let traits = node.traits();
            let name = match (traits.logical.as_deref(), &node.kind) {
                // `bigint.unsigned.handling.mode` gives this, whatever the mode of decimals is.
                _ if (traits.capacity, traits.scale) == (Some(20), Some(0)) => "unsigned",
                (Some("org.apache.kafka.connect.data.Decimal"), _) => "decimal",
                (Some("date" | "time-millis" | "timestamp-millis"), _) => "connect",
                (Some(name), _) if name.starts_with("org.apache.kafka.") => "connect",
                (Some(name), _) => name.rsplit('.').next().unwrap_or_default(),
                (None, Kind::Bytes) => "bytes",
                (None, Kind::Map { .. }) => "map",
                (None, Kind::Integer { bits: 8 }) => "int8",
                _ => continue,
            };
            self.0.insert(name.to_owned());
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains(name)
    }

    fn has_one_like(&self, start: &str) -> bool {
        self.0.iter().any(|it| it.starts_with(start))
    }

    /// The modes that these types prove, with Debezium's defaults for the rest. Then the same with
    /// one setting changed, for each value that nothing rules out. A plain string or a double
    /// proves nothing, since it is also what a column was before it became a decimal.
    fn modes(&self, engine: Engine) -> Vec<(Modes, &'static str)> {
        let mut likeliest = Modes::assumed(engine);
        let mut times = vec![];
        match () {
            () if self.has("connect") => likeliest.time = TimeMode::Connect,
            () if self.has_one_like("Iso") => likeliest.time = TimeMode::IsoString,
            () if self.has_one_like("Nano") => likeliest.time = TimeMode::Nanoseconds,
            () if self.has_one_like("Structured") => likeliest.time = TimeMode::Structured,
            () if self.has("Time") => {}
            () if self.has("Timestamp") => times.push(TimeMode::AdaptiveTimeMicroseconds),
            () if self.has("Date") || self.has_one_like("MicroTime") => {
                times.push(TimeMode::Microseconds);
            }
            // Plain JSON has no names, but shows these two as text and as objects.
            () => times.extend([TimeMode::IsoString, TimeMode::Structured]),
        }
        if self.has("Interval") {
            likeliest.interval = IntervalMode::String;
        }
        if self.has("map") {
            likeliest.hstore = HstoreMode::Map;
        }
        let mut all = vec![(likeliest.clone(), "")];
        let mut add = |setting, change: &dyn Fn(&mut Modes)| {
            let mut modes = likeliest.clone();
            change(&mut modes);
            all.push((modes, setting));
        };
        for time in times {
            add("time.precision.mode", &|it| it.time = time);
        }
        if !self.has("decimal") && !self.has("VariableScaleDecimal") {
            for mode in [DecimalMode::String, DecimalMode::Double] {
                add("decimal.handling.mode", &|it| it.decimal = mode);
            }
        }
        if !self.has("bytes") {
            add("binary.handling.mode", &|it| it.binary = BinaryMode::Base64);
        }
        if !self.has("MicroDuration") {
            let mode = IntervalMode::String;
            add("interval.handling.mode", &|it| it.interval = mode);
        }
        add("hstore.handling.mode", &|it| it.hstore = HstoreMode::Map);
        add("bigint.unsigned.handling.mode", &|it| {
            it.bigint_unsigned = BigintUnsignedMode::Precise;
        });
        add("include.unknown.datatypes", &|it| {
            it.includes_unknown_types = true;
        });
        all
    }
}

/// One way in which the connector may write columns.
pub struct Encoding {
    pub modes: Modes,
    pub converter: Converter,
    /// The setting in which it differs from the likeliest way.
    pub setting: &'static str,
}

pub struct Settings<'a> {
    pub connector: Option<&'a Connector>,
    pub types_seen: &'a TypesSeen,
    modes: Vec<(Modes, &'static str)>,
}

impl<'a> Settings<'a> {
    /// The error says why the table cannot be checked.
    pub fn new(
        engine: Engine,
        connector: Option<&'a Connector>,
        types_seen: &'a TypesSeen,
    ) -> Result<Self, String> {
        let modes = match connector {
            Some(connector) => vec![(Modes::of(engine, &connector.settings)?, "")],
            None => types_seen.modes(engine),
        };
        let settings = Self {
            connector,
            types_seen,
            modes,
        };
        if let Some(setting) = connector.and_then(|it| it.unreadable_filters().first()) {
            let setting = printable(setting, 200);
            return Err(format!("the connector's `{setting}` cannot be read"));
        }
        let transforms = settings.of_transforms("type").filter(|class| {
            let name = class.rsplit('.').next().unwrap_or_default();
            !HARMLESS_TRANSFORMS.contains(&name.split('$').next().unwrap_or_default())
        });
        // A `tinyint(1)` may be a boolean in any case.
        let converters = settings.modes[0].0.converters.iter().map(String::as_str);
        let converters = converters.filter(|it| !it.ends_with(".TinyIntOneToBooleanConverter"));
        let unknown = transforms.chain(converters).next();
        match unknown.map(|class| printable(class, 200)) {
            Some(class) => Err(format!("the connector's {class} may change any column")),
            None => Ok(settings),
        }
    }

    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.connector?.settings.get(key)
    }

    /// The likeliest first. There is none for a format whose converter is not known well enough.
    pub fn encodings(&self, side: Side, format: Format) -> Vec<Encoding> {
        let plain = |has_numeric_decimals| Converter::PlainJson {
            has_numeric_decimals,
        };
        let decimal_format = self.get(&format!("{side}.converter.decimal.format"));
        let converter = match format {
            Format::ConnectJson => Converter::ConnectJson,
            Format::Avro => Converter::Avro,
            Format::PlainJson => {
                plain(decimal_format.is_some_and(|it| it.eq_ignore_ascii_case("numeric")))
            }
            Format::JsonSchema | Format::Protobuf => return Vec::new(),
        };
        let encoding = |(modes, setting): &(Modes, &'static str), converter| Encoding {
            modes: modes.clone(),
            converter,
            setting,
        };
        let mut all = Vec::from_iter(self.modes.iter().map(|it| encoding(it, converter)));
        // A connector that names no converter has the worker's, whose settings are not known.
        if format == Format::PlainJson && self.get(&format!("{side}.converter")).is_none() {
            let modes = (self.modes[0].0.clone(), "the converter's decimal.format");
            all.push(encoding(&modes, plain(true)));
        }
        all
    }

    /// Whether a transform adds this field to the key, or to a flattened row.
    pub fn adds_field(&self, name: &str) -> bool {
        let mut prefixes = self.of_transforms("add.fields.prefix").chain([""]);
        let is_listed = |rest: &str| {
            let mut fields = self
                .of_transforms("add.fields")
                .flat_map(|it| it.split(','));
            fields.any(|it| it.rsplit(':').next().unwrap_or(it).trim().replace('.', "_") == rest)
        };
        name.starts_with("__")
            || self.of_transforms("key.field.name").any(|it| it == name)
            || prefixes.any(|prefix| name.strip_prefix(prefix).is_some_and(is_listed))
    }

    /// The value of this setting in each transform that has it.
    fn of_transforms(&self, setting: &'static str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.connector.into_iter().flat_map(move |connector| {
            let names = connector.settings.list("transforms");
            names.filter_map(move |name| connector.transform_setting(name, setting))
        })
    }
}
