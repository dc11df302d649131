//! How one column travels: the expression that reads it, the type it has on the wire and in the
//! work table, and the expression that turns it back.

use chrono::{Datelike, NaiveDate, NaiveDateTime};

use super::{ColumnDef, Literal, Params, Size, SqlType, within_datetime};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Source,
    Target,
}

impl Side {
    pub fn word(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Target => "target",
        }
    }
}

#[derive(Debug, Clone)]
pub struct ColumnMapping {
    pub source: ColumnDef,
    pub target: ColumnDef,
    /// A type that the driver reads and bulk-loads correctly. Both sides are read as this type,
    /// so equal values are equal in the client.
    pub wire: SqlType,
}

impl ColumnMapping {
    /// A column that travels as it is.
    pub fn plain(column: &ColumnDef) -> Self {
        Self { source: column.clone(), target: column.clone(), wire: column.ty.clone() }
    }

    pub fn column(&self, side: Side) -> &ColumnDef {
        match side {
            Side::Source => &self.source,
            Side::Target => &self.target,
        }
    }

    /// Says whether a bulk load can write the wire value straight into the target column.
    pub fn is_direct(&self) -> bool {
        use SqlType::{Decimal, Money, NChar, SmallMoney};
        self.wire == self.target.ty
            || matches!(
                (&self.target.ty, &self.wire),
                (Money, Decimal(19, 4)) | (SmallMoney, Decimal(10, 4)) | (NChar(Size::Legacy), NChar(Size::Max))
            )
    }

    /// Says whether a value can be of any length.
    pub fn is_long(&self) -> bool {
        self.source.ty.key_bytes().is_none()
    }

    /// Says whether this is a text column that travels as bytes.
    fn is_text_as_bytes(&self) -> bool {
        self.target.ty.is_text() && !self.wire.is_text()
    }

    /// Says whether the column arrives as the wire type needs it with no cast.
    pub(in crate::sql) fn reads_as_is(&self, side: Side) -> bool {
        use SqlType::{Binary, Char, NChar};
        match (&self.column(side).ty.stored(), &self.wire) {
            (Char(size), Char(_)) | (NChar(size), NChar(_)) | (Binary(size), Binary(_)) => *size != Size::Legacy,
            (ty, wire) => ty == wire,
        }
    }

    /// The column of table `t`, as the wire type.
    pub(in crate::sql) fn read(&self, side: Side) -> String {
        let column = self.column(side).in_read();
        if self.reads_as_is(side) {
            column
        } else if self.is_text_as_bytes() {
            let text = if self.wire.key_bytes().is_some() {
                self.target.ty.clone()
            } else {
                resized(&self.target.ty, Size::Max)
            };
            format!("CAST(CAST({column} AS {text}) AS {})", self.wire)
        } else {
            format!("CAST({column} AS {})", self.wire)
        }
    }

    /// A work-table value as the target's type.
    pub(in crate::sql) fn restore(&self, value: &str) -> String {
        if self.target.ty == SqlType::NChar(Size::Legacy) {
            return format!("CAST({value} AS nvarchar(max))");
        }
        let converts_by_assignment = match self.target.ty {
            SqlType::Char(Size::Legacy) | SqlType::Binary(Size::Legacy) => true,
            // A cast would read the bytes in the database's code page; assignment keeps them.
            SqlType::Char(_) => self.is_text_as_bytes(),
            _ => false,
        };
        if self.wire == self.target.ty || converts_by_assignment {
            value.to_owned()
        } else {
            format!("CAST({value} AS {})", self.target.ty)
        }
    }

    /// This condition holds where the target's column is not exactly the work-table value.
    pub(in crate::sql) fn differs(&self, value: &str) -> String {
        let stored = self.read(Side::Target);
        // `=` ignores letter case, trailing spaces and zeros, and offsets.
        let lengths_differ = format!("DATALENGTH({stored}) <> DATALENGTH({value})");
        let unequal = match self.wire {
            SqlType::Char(_) | SqlType::NChar(_) => {
                let exact = |text| format!("CAST({text} AS nvarchar(max)) COLLATE Latin1_General_BIN2");
                format!("{} <> {} OR {lengths_differ}", exact(stored.as_str()), exact(value))
            }
            SqlType::Binary(_) => format!("{stored} <> {value} OR {lengths_differ}"),
            SqlType::DateTimeOffset(_) => {
                format!("{stored} <> {value} OR DATEPART(TZOFFSET, {stored}) <> DATEPART(TZOFFSET, {value})")
            }
            _ => format!("{stored} <> {value}"),
        };
        let column = self.target.in_read();
        format!("{unequal} OR ({column} IS NULL AND {value} IS NOT NULL) OR ({column} IS NOT NULL AND {value} IS NULL)")
    }

    /// A parameter for an `INSERT` into a column of the wire type.
    pub(in crate::sql) fn insert_value(&self, value: Literal, params: &mut Params) -> String {
        let param = params.bind(value);
        match self.wire {
            SqlType::Char(_) | SqlType::NChar(_) | SqlType::Binary(_) => param,
            _ => format!("CAST({param} AS {})", self.wire),
        }
    }

    /// A parameter typed like the column, so that its index is used.
    pub(in crate::sql) fn param(&self, side: Side, value: &Literal, params: &mut Params) -> String {
        let column = self.column(side);
        let param = params.bind(value.clone());
        // The size and the digits are those of the target, which is the wider column, since keys from the target bound
        // reads of the source too.
        let size = match self.target.ty {
            SqlType::Char(size) | SqlType::NChar(size) | SqlType::Binary(size) => {
                size.limit().map_or(Size::Max, Size::Var)
            }
            _ => Size::Max,
        };
        match &column.ty {
            SqlType::Char(_) => format!("CAST({param}{} AS {})", column.collate(), SqlType::Char(size)),
            SqlType::NChar(_) | SqlType::Binary(_) => format!("CAST({param} AS {})", resized(&column.ty, size)),
            // A `bigint` parameter seeks on any integer column.
            ty if ty.is_integer() && matches!(value, Literal::Int(_)) => param,
            ty if *ty == self.wire => format!("CAST({param} AS {ty})"),
            ty if ty.digits().is_some() => self.restore(&format!("CAST({param} AS {})", self.wire)),
            ty => format!("CAST(CAST({param} AS {}) AS {})", self.wire, ty.stored()),
        }
    }

    /// Works like [`Self::param`], for a bound that a scan may test on every row. A date is sent in the column's own
    /// type, so that it is not converted for each row.
    pub(in crate::sql) fn bound(&self, side: Side, value: &Literal, params: &mut Params) -> String {
        let ty = &self.column(side).ty;
        if let (SqlType::Date | SqlType::DateTime | SqlType::DateTime2(_), Literal::Text(text)) = (ty, value)
            && let Ok(at) = text.parse().or_else(|_| text.parse::<NaiveDate>().map(NaiveDateTime::from))
            && self.source.ty == self.target.ty
            && !is_beyond_datetime(at, ty)
        {
            return params.bind_moment(at, ty);
        }
        self.param(side, value, params)
    }

    /// Says whether the two columns sort and match their values alike.
    pub fn collates_alike(&self) -> bool {
        let has_code_page = |column: &ColumnDef| matches!(column.ty, SqlType::Char(_));
        self.source.collation == self.target.collation && has_code_page(&self.source) == has_code_page(&self.target)
    }

    /// The column of table `t` as the `by` side would sort and match it.
    pub(in crate::sql) fn collated(&self, side: Side, by: Side) -> String {
        let column = self.column(side).in_read();
        let by_column = self.column(by);
        match by_column.ty {
            SqlType::Char(size) | SqlType::NChar(size) if side != by && !self.collates_alike() => {
                let size = if size.limit().is_some() { Size::Var(4000) } else { Size::Max };
                let ty = resized(&by_column.ty, size);
                format!("CAST({column}{} AS {ty})", by_column.collate())
            }
            _ => column,
        }
    }

    /// The wire value as text that is the same on any server.
    pub(in crate::sql) fn as_text(&self, side: Side, size: Size) -> String {
        let value = self.read(side);
        match self.wire {
            SqlType::Binary(_) => {
                format!("CAST(CAST(SUBSTRING(HASHBYTES('SHA2_256', {value}), 1, 8) AS bigint) AS nvarchar(20))")
            }
            SqlType::Real | SqlType::Float => format!("CONVERT(nvarchar(40), {value}, 3)"),
            ref ty if ty.is_moment() => format!("CONVERT(nvarchar(40), {value}, 126)"),
            SqlType::Char(_) | SqlType::NChar(_) => {
                format!("CAST({value} AS {}) COLLATE Latin1_General_BIN2", SqlType::NChar(size))
            }
            _ => format!("CAST({value} AS nvarchar(50))"),
        }
    }
}

/// Gives a text or binary type another size.
/// Says whether the column can hold this time, though `datetime` cannot. [`Params::bind_moment`] would move such a time
/// into the range of `datetime`, and a bound that is the edge of a partition has to be exact.
fn is_beyond_datetime(at: NaiveDateTime, ty: &SqlType) -> bool {
    *ty != SqlType::DateTime && (1..=9999).contains(&at.year()) && within_datetime(at) != at
}

fn resized(ty: &SqlType, size: Size) -> SqlType {
    match ty {
        SqlType::Char(_) => SqlType::Char(size),
        SqlType::NChar(_) => SqlType::NChar(size),
        _ => SqlType::Binary(size),
    }
}
