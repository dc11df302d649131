//! Chooses the type in which each column travels.
//!
//! tiberius declares a bulk load's columns from the destination's metadata, and gets some types
//! wrong in ways that SQL Server refuses or silently misreads. Those travel as a type it gets right.

use crate::{
    catalog::Database,
    sql::{ColumnDef, ColumnMapping, Size, SqlType, TableMapping},
};

pub fn map_to_wire(source: ColumnDef, target: ColumnDef, database: &Database) -> ColumnMapping {
    use SqlType::*;
    let code_page = database.code_page;
    // The driver declares an `nchar`'s length in bytes as its length in characters, which must stay within 4,000.
    let unicode = |size: Size| NChar(if size.limit().is_some_and(|n| n <= 2000) { size } else { Size::Max });
    let wire = match target.ty.clone() {
        // The driver reads money as a float.
        Money => Decimal(19, 4),
        SmallMoney if !database.dialect.bulk_loads_smallmoney() => Decimal(19, 4),
        SmallMoney => Decimal(10, 4),
        // The driver counts the zero before the point as a digit, which at these precisions takes a longer encoding.
        Decimal(p, s) | Numeric(p, s) if p == s && matches!(p, 9 | 19 | 28) => Decimal(p + 1, s),
        SmallDateTime => DateTime,
        Time(_) | DateTimeOffset(_) if !database.dialect.bulk_loads_times() => NChar(Size::Var(40)),
        Time(_) => Time(7),
        DateTimeOffset(_) => DateTimeOffset(7),
        // The driver declares no collation, so the server reads the bytes in the database's code page.
        // Only the single-byte Windows pages are sure to encode back to the same bytes.
        Char(size)
            if size != Size::Legacy
                && target.code_page() == Some(code_page)
                && matches!(code_page, 874 | 1250..=1258) =>
        {
            Char(size)
        }
        Char(size) => unicode(size.limit().map_or(Size::Max, Size::Var)),
        // As (max), such a value would be handled off the row, which is slower by half.
        NChar(Size::Var(n @ 2001..) | Size::Fixed(n @ 2001..)) if database.dialect.casts_text_to_bytes() => {
            Binary(Size::Var(2 * n))
        }
        NChar(size) => unicode(size),
        Xml | Json => NChar(Size::Max),
        Binary(Size::Legacy) | Geography | Geometry => Binary(Size::Max),
        HierarchyId => Binary(Size::Var(892)),
        other => other,
    };
    ColumnMapping { source, target, wire }
}

/// A key has to match to the last digit, also on a server whose bulk loads do not keep times exact.
pub fn fit_key(mapping: &mut TableMapping, database: &Database) {
    for &position in &mapping.key {
        let column = &mut mapping.columns[position];
        if column.wire == SqlType::DateTime && !database.dialect.bulk_loads_times() {
            column.wire = SqlType::DateTime2(3);
        }
    }
}

/// The same mapping with its text as bytes, for values that are not valid in their encoding,
/// such as half a surrogate pair.
pub fn with_text_as_bytes(mapping: &TableMapping) -> TableMapping {
    let mut mapping = mapping.clone();
    for (i, column) in mapping.columns.iter_mut().enumerate() {
        let bytes = SqlType::Binary(Size::Max);
        column.wire = match column.target.ty {
            SqlType::NChar(_) => bytes,
            // Bytes become code-page text only by assignment, which neither a key nor `text` allows.
            SqlType::Char(size) if size == Size::Legacy || mapping.key.contains(&i) => SqlType::NChar(Size::Max),
            SqlType::Char(_) => bytes,
            _ => continue,
        };
    }
    mapping
}
