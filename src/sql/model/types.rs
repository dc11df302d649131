//! Column types, and which of them hold each other's values exactly.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum SqlType {
    Bit,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    Real,
    Float,
    /// The two numbers are the precision and the scale.
    Decimal(u8, u8),
    Numeric(u8, u8),
    SmallMoney,
    Money,
    Date,
    SmallDateTime,
    DateTime,
    DateTime2(u8),
    Time(u8),
    DateTimeOffset(u8),
    Guid,
    /// Text in a code page; the size counts bytes.
    Char(Size),
    /// UTF-16 text; the size counts code units.
    NChar(Size),
    Binary(Size),
    RowVersion,
    Xml,
    Json,
    Geography,
    Geometry,
    HierarchyId,
    /// A type, by its name, that no wire type carries exactly.
    Unsupported(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Size {
    Fixed(u16),
    Var(u16),
    Max,
    /// The size of the old types `text`, `ntext` and `image`.
    Legacy,
}

impl Size {
    pub fn limit(self) -> Option<u16> {
        match self {
            Self::Fixed(n) | Self::Var(n) => Some(n),
            Self::Max | Self::Legacy => None,
        }
    }

    /// A fixed size pads, so it only holds values that are already that long.
    fn holds(self, other: Self) -> bool {
        match self {
            Self::Fixed(_) => self == other,
            Self::Var(n) => other.limit().is_some_and(|m| m <= n),
            Self::Max | Self::Legacy => true,
        }
    }
}

/// The digits of an exact number type.
#[derive(Clone, Copy)]
pub(in crate::sql) struct Digits {
    /// The type holds every number with this many digits before the point.
    whole_held: u8,
    /// A value of the type has at most this many digits before the point.
    whole_needed: u8,
    scale: u8,
}

impl SqlType {
    /// Reads a type from the fields of `sys.columns`.
    pub fn from_catalog(name: &str, max_length: i64, precision: u8, scale: u8) -> Self {
        // `max_length` counts bytes, and is -1 for (max).
        let bytes = u16::try_from(max_length).ok();
        let var = |bytes_per_unit| bytes.map_or(Size::Max, |n| Size::Var(n / bytes_per_unit));
        let fixed = |bytes_per_unit| Size::Fixed(bytes.unwrap_or(0) / bytes_per_unit);
        match name {
            "bit" => Self::Bit,
            "tinyint" => Self::TinyInt,
            "smallint" => Self::SmallInt,
            "int" => Self::Int,
            "bigint" => Self::BigInt,
            "real" => Self::Real,
            "float" => Self::Float,
            "decimal" => Self::Decimal(precision, scale),
            "numeric" => Self::Numeric(precision, scale),
            "smallmoney" => Self::SmallMoney,
            "money" => Self::Money,
            "date" => Self::Date,
            "smalldatetime" => Self::SmallDateTime,
            "datetime" => Self::DateTime,
            "datetime2" => Self::DateTime2(scale),
            "time" => Self::Time(scale),
            "datetimeoffset" => Self::DateTimeOffset(scale),
            "uniqueidentifier" => Self::Guid,
            "char" => Self::Char(fixed(1)),
            "varchar" => Self::Char(var(1)),
            "text" => Self::Char(Size::Legacy),
            "nchar" => Self::NChar(fixed(2)),
            "nvarchar" | "sysname" => Self::NChar(var(2)),
            "ntext" => Self::NChar(Size::Legacy),
            "binary" => Self::Binary(fixed(1)),
            "varbinary" => Self::Binary(var(1)),
            "image" => Self::Binary(Size::Legacy),
            "timestamp" | "rowversion" => Self::RowVersion,
            "xml" => Self::Xml,
            "json" => Self::Json,
            "geography" => Self::Geography,
            "geometry" => Self::Geometry,
            "hierarchyid" => Self::HierarchyId,
            other => Self::Unsupported(other.to_owned()),
        }
    }

    /// The type that stores this one's values as plain data.
    pub fn stored(&self) -> Self {
        match self {
            Self::RowVersion => Self::Binary(Size::Fixed(8)),
            other => other.clone(),
        }
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::Char(_) | Self::NChar(_))
    }

    pub fn is_integer(&self) -> bool {
        matches!(self, Self::TinyInt | Self::SmallInt | Self::Int | Self::BigInt)
    }

    /// Says whether its values are points in time.
    pub fn is_moment(&self) -> bool {
        matches!(self, Self::Date | Self::SmallDateTime | Self::DateTime | Self::DateTime2(_) | Self::DateTimeOffset(_))
    }

    /// Says whether `=` can call two different values equal.
    pub fn compares_loosely(&self) -> bool {
        matches!(
            self,
            Self::Char(_) | Self::NChar(_) | Self::Binary(Size::Var(_) | Size::Max) | Self::DateTimeOffset(_)
        )
    }

    /// The most bytes that a value takes in an index key, or `None` if the type cannot be part of one.
    pub fn key_bytes(&self) -> Option<u32> {
        match self {
            Self::Char(size) | Self::Binary(size) => size.limit().map(u32::from),
            Self::NChar(size) => size.limit().map(|n| u32::from(n) * 2),
            Self::HierarchyId => Some(892),
            Self::Xml | Self::Json | Self::Geography | Self::Geometry | Self::Unsupported(_) => None,
            // No other type is larger than the largest `decimal`.
            _ => Some(17),
        }
    }

    /// The most bytes that a value adds to the input of a hash. A long value adds its own hash.
    pub(in crate::sql) fn hashed_bytes(&self) -> u32 {
        self.key_bytes().unwrap_or(32).max(20)
    }

    /// Returns `None` unless this is an exact number type.
    pub(in crate::sql) fn digits(&self) -> Option<Digits> {
        let (whole_held, whole_needed, scale) = match *self {
            Self::Bit => (0, 1, 0),
            Self::TinyInt => (2, 3, 0),
            Self::SmallInt => (4, 5, 0),
            Self::Int => (9, 10, 0),
            Self::BigInt => (18, 19, 0),
            Self::SmallMoney => (5, 6, 4),
            Self::Money => (14, 15, 4),
            Self::Decimal(p, s) | Self::Numeric(p, s) => (p - s, p - s, s),
            _ => return None,
        };
        Some(Digits { whole_held, whole_needed, scale })
    }

    /// Returns the least type that holds every value of both, if there is one. Code pages are the caller's concern.
    pub fn holding_both(&self, other: &Self) -> Option<Self> {
        use SqlType::*;
        let varying = |a: &Size, b: &Size, most: u16| match a.limit().zip(b.limit()).map(|(a, b)| a.max(b)) {
            Some(length) if length <= most => Size::Var(length),
            _ => Size::Max,
        };
        let own = self.stored();
        let other = other.stored();
        let wider = match (&own, &other) {
            _ if own.holds(&other) => own.clone(),
            _ if other.holds(&own) => other.clone(),
            (Char(a), Char(b)) => Char(varying(a, b, 8000)),
            (Binary(a), Binary(b)) => Binary(varying(a, b, 8000)),
            (Char(a) | NChar(a), Char(b) | NChar(b)) => NChar(varying(a, b, 4000)),
            (Date, SmallDateTime) | (SmallDateTime, Date) => DateTime2(0),
            _ if own.is_moment() => DateTime2(3),
            _ => {
                let own = own.digits()?;
                let other = other.digits()?;
                let scale = own.scale.max(other.scale);
                let precision = own.whole_needed.max(other.whole_needed) + scale;
                if precision > 38 {
                    return None;
                }
                Decimal(precision, scale)
            }
        };
        (wider.holds(&own) && wider.holds(&other)).then_some(wider)
    }

    /// Says whether every value of `other` survives in this type. Code pages are the caller's concern.
    pub fn holds(&self, other: &Self) -> bool {
        use SqlType::*;
        match (self, &other.stored()) {
            (a, b) if a == b => true,
            (Char(a), Char(b)) | (NChar(a), Char(b) | NChar(b)) | (Binary(a), Binary(b)) => a.holds(*b),
            (NChar(Size::Max), Xml | Json) | (Float, Real) | (DateTime, SmallDateTime) | (TinyInt, Bit) => true,
            (Binary(Size::Max), Geography | Geometry | HierarchyId) => true,
            (DateTime2(_), Date | SmallDateTime) => true,
            (DateTime2(scale), DateTime) => *scale >= 3,
            (DateTime2(a), DateTime2(b)) | (Time(a), Time(b)) | (DateTimeOffset(a), DateTimeOffset(b)) => a >= b,
            // tinyint has no sign.
            (TinyInt, _) => false,
            (a, b) => match (a.digits(), b.digits()) {
                (Some(own), Some(other)) => own.whole_held >= other.whole_needed && own.scale >= other.scale,
                _ => false,
            },
        }
    }
}

impl fmt::Display for SqlType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut sized = |size: &Size, [fixed, var, legacy]: [&str; 3]| match size {
            Size::Fixed(n) => write!(f, "{fixed}({n})"),
            Size::Var(n) => write!(f, "{var}({n})"),
            Size::Max => write!(f, "{var}(max)"),
            Size::Legacy => f.write_str(legacy),
        };
        let name = match self {
            Self::Char(size) => return sized(size, ["char", "varchar", "text"]),
            Self::NChar(size) => return sized(size, ["nchar", "nvarchar", "ntext"]),
            Self::Binary(size) => return sized(size, ["binary", "varbinary", "image"]),
            Self::Decimal(p, s) => return write!(f, "decimal({p},{s})"),
            Self::Numeric(p, s) => return write!(f, "numeric({p},{s})"),
            Self::DateTime2(s) => return write!(f, "datetime2({s})"),
            Self::Time(s) => return write!(f, "time({s})"),
            Self::DateTimeOffset(s) => return write!(f, "datetimeoffset({s})"),
            Self::Bit => "bit",
            Self::TinyInt => "tinyint",
            Self::SmallInt => "smallint",
            Self::Int => "int",
            Self::BigInt => "bigint",
            Self::Real => "real",
            Self::Float => "float",
            Self::SmallMoney => "smallmoney",
            Self::Money => "money",
            Self::Date => "date",
            Self::SmallDateTime => "smalldatetime",
            Self::DateTime => "datetime",
            Self::Guid => "uniqueidentifier",
            Self::RowVersion => "rowversion",
            Self::Xml => "xml",
            Self::Json => "json",
            Self::Geography => "geography",
            Self::Geometry => "geometry",
            Self::HierarchyId => "hierarchyid",
            Self::Unsupported(name) => name,
        };
        f.write_str(name)
    }
}

#[cfg(test)]
mod tests {
    use super::{Size::*, SqlType::*};

    #[test]
    fn the_type_for_two_holds_both_in_either_order_and_is_found_if_there_is_one() {
        let mut types =
            vec![Bit, TinyInt, SmallInt, Int, BigInt, Money, SmallMoney, Real, Float, Date, SmallDateTime, DateTime];
        for size in [Fixed(2), Fixed(9), Var(2), Var(9), Var(4000), Max] {
            types.extend([Char(size), NChar(size), Binary(size)]);
        }
        for scale in [0, 2, 3, 7] {
            types.extend([DateTime2(scale), Time(scale), DateTimeOffset(scale), Decimal(9, scale), Decimal(38, scale)]);
        }
        types.push(Char(Var(8000)));
        for (a, b) in itertools::iproduct!(&types, &types) {
            let holds_both = |ty: &super::SqlType| ty.holds(a) && ty.holds(b);
            match a.holding_both(b).zip(b.holding_both(a)) {
                Some((one, other)) => {
                    assert!(holds_both(&one) && one.holds(&other) && other.holds(&one), "{a} and {b}")
                }
                None => assert_eq!(types.iter().find(|ty| holds_both(ty)), None, "{a} and {b}"),
            }
        }
    }

    #[test]
    fn only_lossless_pairs_hold() {
        for (wide, narrow) in [
            (BigInt, Int),
            (SmallInt, TinyInt),
            (Decimal(10, 0), Int),
            (Int, Decimal(9, 0)),
            (Numeric(19, 4), Money),
            (Money, SmallMoney),
            (Decimal(12, 4), Decimal(10, 2)),
            (NChar(Var(10)), Char(Var(10))),
            (Char(Var(10)), Char(Fixed(10))),
            (DateTime2(3), DateTime),
            (Binary(Var(8)), RowVersion),
        ] {
            assert!(wide.holds(&narrow), "{wide} holds {narrow}");
        }
        for (target, source) in [
            (Int, BigInt),
            (Int, Decimal(10, 0)),
            (TinyInt, Decimal(2, 0)),
            (Money, Decimal(19, 4)),
            (Decimal(10, 4), Decimal(10, 2)),
            (Float, BigInt),
            (Char(Var(99)), NChar(Var(1))),
            (Char(Fixed(10)), Char(Var(5))),
            (Binary(Fixed(9)), Binary(Fixed(8))),
            (DateTime, DateTime2(3)),
            (DateTime2(7), DateTimeOffset(7)),
        ] {
            assert!(!target.holds(&source), "{target} does not hold {source}");
        }
    }
}
