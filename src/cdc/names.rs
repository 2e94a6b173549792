//! The names that Debezium gives to columns, and that migration tools give to tables.

/// A column's name under Debezium's `field.name.adjustment.mode`.
pub fn adjusted_name(name: &str, mode: &str) -> String {
    let is_unicode = mode.eq_ignore_ascii_case("avro_unicode");
    if !is_unicode && !mode.eq_ignore_ascii_case("avro") {
        return name.to_owned();
    }
    let adjust = |(at, unit): (usize, u16)| match u8::try_from(unit).map(char::from) {
        Ok(c) if c.is_ascii_alphabetic() || at > 0 && c.is_ascii_digit() => c.to_string(),
        _ if is_unicode => format!("_u{unit:04x}"),
        Ok(c) if c.is_ascii_digit() => format!("_{c}"),
        _ => "_".into(),
    };
    name.encode_utf16().enumerate().map(adjust).collect()
}

/// A column's name as it is, and under each `field.name.adjustment.mode`.
pub fn adjusted_names(column: &str) -> [String; 3] {
    ["none", "avro", "avro_unicode"].map(|mode| adjusted_name(column, mode))
}

/// The parts of a name such as `_orders_gho`, which gh-ost and pt-online-schema-change give the
/// tables that they fill beside the one that they alter.
pub fn shadow_name(table: &str) -> Option<(&str, &str)> {
    table.strip_prefix('_')?.rsplit_once('_')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_is_known_by_the_names_that_debezium_adjusts_it_to() {
        assert_eq!(
            adjusted_names("1st_total €"),
            [
                "1st_total €",
                "_1st_total__",
                "_u0031st_u005ftotal_u0020_u20ac"
            ]
        );
    }
}
