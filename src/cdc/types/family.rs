//! The one list of the type names of PostgreSQL and MySQL.

use crate::cdc::table::{Engine, SqlType};

/// Column types that Debezium writes alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TypeFamily {
    /// PostgreSQL's. MySQL's catalog shows its `BOOLEAN` as a `tinyint(1)`.
    Boolean,
    /// `bits` is the size of the column: 8, 16, 24, 32 or 64.
    Integer {
        bits: u8,
        is_unsigned: bool,
    },
    /// An unsigned number of 32 bits.
    Oid,
    /// `real`, or MySQL's `float`. Debezium writes a `float(m,d)` as a double.
    Float,
    Double,
    Decimal,
    Money,
    /// Text of a fixed length, which PostgreSQL pads with spaces.
    Char,
    Text,
    /// Written as a bare string in PostgreSQL's own notation: the network types and `isbn`.
    Notation,
    /// A bare string too. `tstzrange` has the time zone of the connector's session in it.
    Range {
        is_zoned: bool,
    },
    Uuid,
    Json,
    Xml,
    Ltree,
    TsVector,
    Enum,
    Set,
    Binary,
    /// One bit is written as a boolean.
    Bits {
        is_varying: bool,
    },
    Date,
    Time,
    ZonedTime,
    /// `timestamp` in PostgreSQL, and `datetime` in MySQL.
    Timestamp,
    /// `timestamptz` in PostgreSQL, and `timestamp` in MySQL.
    ZonedTimestamp,
    Interval,
    Year,
    Hstore,
    Point,
    /// PostGIS's, and MySQL's spatial types other than `point`.
    Geometry,
    Geography,
    /// One of PostgreSQL's own shapes, which Debezium writes as a geometry.
    Shape(Shape),
    Circle,
    Line,
    /// pgvector's `vector`.
    DoubleVector,
    /// pgvector's `halfvec`, and MySQL's `vector`.
    FloatVector,
    SparseVector,
    /// Debezium leaves the column out, unless `include.unknown.datatypes` is set.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Box,
    Segment,
    Path,
    Polygon,
}

impl TypeFamily {
    /// For an array, this is the family of its items.
    pub fn of(engine: Engine, sql_type: &SqlType) -> Self {
        match engine {
            Engine::Postgres => Self::of_postgres(&sql_type.name),
            Engine::Mysql => Self::of_mysql(&sql_type.name, sql_type.is_unsigned),
        }
    }

    /// Whether Debezium leaves out an array of this type, even with `include.unknown.datatypes`.
    pub fn is_left_out_as_array(sql_type: &SqlType) -> bool {
        let left_out = [
            "money",
            "name",
            "interval",
            "varbit",
            "xml",
            "point",
            "refcursor",
        ];
        sql_type.is_array && left_out.contains(&&*sql_type.name)
    }

    fn of_postgres(name: &str) -> Self {
        let integer = |bits| Self::Integer {
            bits,
            is_unsigned: false,
        };
        match name {
            "bool" => Self::Boolean,
            "int2" => integer(16),
            "int4" => integer(32),
            "int8" => integer(64),
            "oid" => Self::Oid,
            "float4" => Self::Float,
            "float8" => Self::Double,
            "numeric" => Self::Decimal,
            "money" => Self::Money,
            "bpchar" => Self::Char,
            "text" | "varchar" | "citext" | "name" | "char" => Self::Text,
            "inet" | "cidr" | "macaddr" | "macaddr8" | "isbn" => Self::Notation,
            "int4range" | "int8range" | "numrange" | "daterange" | "tsrange" => {
                Self::Range { is_zoned: false }
            }
            "tstzrange" => Self::Range { is_zoned: true },
            "uuid" => Self::Uuid,
            "json" | "jsonb" => Self::Json,
            "xml" => Self::Xml,
            "ltree" => Self::Ltree,
            "tsvector" => Self::TsVector,
            "enum" => Self::Enum,
            "bytea" => Self::Binary,
            "bit" => Self::Bits { is_varying: false },
            "varbit" => Self::Bits { is_varying: true },
            "date" => Self::Date,
            "time" => Self::Time,
            "timetz" => Self::ZonedTime,
            "timestamp" => Self::Timestamp,
            "timestamptz" => Self::ZonedTimestamp,
            "interval" => Self::Interval,
            "hstore" => Self::Hstore,
            "point" => Self::Point,
            "geometry" => Self::Geometry,
            "geography" => Self::Geography,
            "box" => Self::Shape(Shape::Box),
            "lseg" => Self::Shape(Shape::Segment),
            "path" => Self::Shape(Shape::Path),
            "polygon" => Self::Shape(Shape::Polygon),
            "circle" => Self::Circle,
            "line" => Self::Line,
            "vector" => Self::DoubleVector,
            "halfvec" => Self::FloatVector,
            "sparsevec" => Self::SparseVector,
            _ => Self::Unknown,
        }
    }

    fn of_mysql(name: &str, is_unsigned: bool) -> Self {
        let integer = |bits| Self::Integer { bits, is_unsigned };
        match name {
            "tinyint" => integer(8),
            "smallint" => integer(16),
            "mediumint" => integer(24),
            "int" => integer(32),
            "bigint" => integer(64),
            "float" => Self::Float,
            "double" => Self::Double,
            "decimal" => Self::Decimal,
            "char" => Self::Char,
            "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => Self::Text,
            "uuid" => Self::Uuid,
            "json" => Self::Json,
            "enum" => Self::Enum,
            "set" => Self::Set,
            "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => {
                Self::Binary
            }
            "bit" => Self::Bits { is_varying: false },
            "date" => Self::Date,
            "time" => Self::Time,
            "datetime" => Self::Timestamp,
            "timestamp" => Self::ZonedTimestamp,
            "year" => Self::Year,
            "point" => Self::Point,
            "geometry" | "linestring" | "polygon" | "multipoint" | "multilinestring"
            | "multipolygon" | "geomcollection" | "geometrycollection" => Self::Geometry,
            "vector" => Self::FloatVector,
            _ => Self::Unknown,
        }
    }
}
