//! The settings of a connector that choose how it writes each column type.

use super::properties::Properties;
use super::table::Engine;
use crate::text::printable;

#[derive(Clone, Debug)]
pub struct Modes {
    pub decimal: DecimalMode,
    pub time: TimeMode,
    pub binary: BinaryMode,
    pub interval: IntervalMode,
    pub hstore: HstoreMode,
    pub bigint_unsigned: BigintUnsignedMode,
    /// `money.fraction.digits`.
    pub money_scale: i16,
    /// `include.unknown.datatypes`: such a column is written as the bytes of its text.
    pub includes_unknown_types: bool,
    /// `unavailable.value.placeholder`.
    pub placeholder: Vec<u8>,
    /// The class of each of the connector's custom `converters`.
    pub converters: Vec<String>,
    /// No connector is known, so these are Debezium's defaults.
    pub is_assumed: bool,
}

/// `decimal.handling.mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMode {
    Precise,
    Double,
    String,
}

/// `time.precision.mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeMode {
    Adaptive,
    AdaptiveTimeMicroseconds,
    Connect,
    IsoString,
    Microseconds,
    Nanoseconds,
    Structured,
}

/// `binary.handling.mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryMode {
    Bytes,
    Base64,
    Base64UrlSafe,
    Hex,
}

/// `interval.handling.mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IntervalMode {
    Numeric,
    String,
}

/// `hstore.handling.mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HstoreMode {
    Json,
    Map,
}

/// `bigint.unsigned.handling.mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BigintUnsignedMode {
    Long,
    Precise,
}

impl Modes {
    /// Debezium's defaults, for when no connector is known.
    pub fn assumed(engine: Engine) -> Self {
        Self {
            decimal: DecimalMode::Precise,
            time: match engine {
                Engine::Postgres => TimeMode::Adaptive,
                Engine::Mysql => TimeMode::AdaptiveTimeMicroseconds,
            },
            binary: BinaryMode::Bytes,
            interval: IntervalMode::Numeric,
            hstore: HstoreMode::Json,
            bigint_unsigned: BigintUnsignedMode::Long,
            money_scale: 2,
            includes_unknown_types: false,
            placeholder: b"__debezium_unavailable_value".into(),
            converters: Vec::new(),
            is_assumed: true,
        }
    }

    /// The error names a setting whose value Debezium does not have.
    pub fn of(engine: Engine, connector: &Properties) -> Result<Self, String> {
        const FLAGS: &[(&str, bool)] = &[("true", true), ("false", false)];
        let mut modes = Self::assumed(engine);
        modes.is_assumed = false;
        let settings = Settings(connector);
        settings.choose(
            "decimal.handling.mode",
            &mut modes.decimal,
            &[
                ("precise", DecimalMode::Precise),
                ("double", DecimalMode::Double),
                ("string", DecimalMode::String),
            ],
        )?;
        settings.choose(
            "time.precision.mode",
            &mut modes.time,
            &[
                ("adaptive", TimeMode::Adaptive),
                (
                    "adaptive_time_microseconds",
                    TimeMode::AdaptiveTimeMicroseconds,
                ),
                ("connect", TimeMode::Connect),
                ("isostring", TimeMode::IsoString),
                ("microseconds", TimeMode::Microseconds),
                ("nanoseconds", TimeMode::Nanoseconds),
                ("structured", TimeMode::Structured),
            ],
        )?;
        settings.choose(
            "binary.handling.mode",
            &mut modes.binary,
            &[
                ("bytes", BinaryMode::Bytes),
                ("base64", BinaryMode::Base64),
                ("base64-url-safe", BinaryMode::Base64UrlSafe),
                ("hex", BinaryMode::Hex),
            ],
        )?;
        match engine {
            Engine::Postgres => {
                settings.choose(
                    "interval.handling.mode",
                    &mut modes.interval,
                    &[
                        ("numeric", IntervalMode::Numeric),
                        ("string", IntervalMode::String),
                    ],
                )?;
                let hstore = [("json", HstoreMode::Json), ("map", HstoreMode::Map)];
                settings.choose("hstore.handling.mode", &mut modes.hstore, &hstore)?;
                let includes = &mut modes.includes_unknown_types;
                settings.choose("include.unknown.datatypes", includes, FLAGS)?;
                let scale = |text: &str| text.parse().ok();
                settings.read("money.fraction.digits", &mut modes.money_scale, scale)?;
            }
            Engine::Mysql => {
                settings.choose(
                    "bigint.unsigned.handling.mode",
                    &mut modes.bigint_unsigned,
                    &[
                        ("long", BigintUnsignedMode::Long),
                        ("precise", BigintUnsignedMode::Precise),
                    ],
                )?;
            }
        }
        settings.read(
            "unavailable.value.placeholder",
            &mut modes.placeholder,
            |text| match text.strip_prefix("hex:") {
                Some(digits) => hex::decode(digits).ok().filter(|it| !it.is_empty()),
                None => Some(text.into()),
            },
        )?;
        let names = connector.get("converters").unwrap_or_default().split(',');
        let classes = names.filter_map(|name| connector.get(&format!("{}.type", name.trim())));
        modes.converters = classes.map(str::to_owned).collect();
        Ok(modes)
    }
}

struct Settings<'a>(&'a Properties);

impl Settings<'_> {
    fn choose<T: Copy>(&self, key: &str, mode: &mut T, names: &[(&str, T)]) -> Result<(), String> {
        self.read(key, mode, |text| {
            let found = names.iter().find(|it| it.0.eq_ignore_ascii_case(text));
            found.map(|it| it.1)
        })
    }

    fn read<T>(
        &self,
        key: &str,
        mode: &mut T,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<(), String> {
        if let Some(text) = self.0.get(key) {
            *mode = parse(text).ok_or_else(|| {
                let text = printable(text, 80);
                format!("the connector's `{key}` is `{text}`, which headgate does not know")
            })?;
        }
        Ok(())
    }
}
