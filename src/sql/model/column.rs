//! A column, as statements declare and name it.

use super::{ColumnName, Size, SqlType, quote};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Collation {
    name: String,
    pub code_page: u32,
}

impl Collation {
    /// Returns `None` for a name that would need quotes, since T-SQL cannot quote a collation.
    pub fn new(name: String, code_page: u32) -> Option<Self> {
        let plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        plain.then_some(Self { name, code_page })
    }

    pub fn name(&self) -> &str {
        &self.name
    }
}

/// What statements need to know of a column.
#[derive(Debug, Clone, Eq)]
pub struct ColumnDef {
    pub name: ColumnName,
    pub ty: SqlType,
    pub collation: Option<Collation>,
    pub nullable: bool,
    pub identity: bool,
}

/// The names have to be spelt alike, since `a` and `A` are two columns in a case-sensitive database.
impl PartialEq for ColumnDef {
    fn eq(&self, other: &Self) -> bool {
        let Self { name, ty, collation, nullable, identity } = self;
        name.as_str() == other.name.as_str()
            && *ty == other.ty
            && *collation == other.collation
            && *nullable == other.nullable
            && *identity == other.identity
    }
}

impl ColumnDef {
    /// A column of our own that allows NULL, in the database's collation.
    pub fn nullable(name: &str, ty: SqlType) -> Self {
        Self { name: name.into(), ty, collation: None, nullable: true, identity: false }
    }

    /// A column of our own that allows no NULL, in the database's collation.
    pub fn not_null(name: &str, ty: SqlType) -> Self {
        Self { nullable: false, ..Self::nullable(name, ty) }
    }

    pub fn code_page(&self) -> Option<u32> {
        self.collation.as_ref().map(|c| c.code_page)
    }

    /// The column as a read names it.
    pub fn in_read(&self) -> String {
        format!("t.{}", quote(&self.name))
    }

    /// Writes the `COLLATE` clause that continues a type or a value, if the column has a collation.
    pub(in crate::sql) fn collate(&self) -> String {
        self.collation.as_ref().map_or_else(String::new, |c| format!(" COLLATE {}", c.name))
    }

    /// The column as `CREATE TABLE` and `ALTER TABLE` take it.
    pub fn declaration(&self) -> String {
        let null = if self.nullable { "NULL" } else { "NOT NULL" };
        format!("{} {}{} {null}", quote(&self.name), self.ty, self.collate())
    }

    /// Says whether every value of `other` survives in this column.
    pub fn holds(&self, other: &Self) -> bool {
        let recoded = matches!(self.ty, SqlType::Char(_)) && self.code_page() != other.code_page();
        self.ty.holds(&other.ty) && !recoded
    }

    /// Returns this column, widened so that it holds the values of `other` too. Returns `None` if no type holds both.
    pub fn widened_for(&self, other: &Self) -> Option<Self> {
        let ty = self.ty.holding_both(&other.ty)?;
        let collation = if ty.is_text() { self.collation.clone().or(other.collation.clone()) } else { None };
        let wider = Self { ty, collation, ..self.clone() };
        if wider.holds(self) && wider.holds(other) {
            return Some(wider);
        }
        // Only Unicode holds the letters of two code pages.
        let SqlType::Char(size) = wider.ty else { return None };
        let size = match size.limit() {
            Some(length) if length <= 4000 => Size::Var(length),
            _ => Size::Max,
        };
        Some(Self { ty: SqlType::NChar(size), ..wider })
    }
}
