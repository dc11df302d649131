//! The columns that a query returns, learnt without running it.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde::Deserialize;

use super::{Catalog, Column, Index, Table, model::plain_alias};
use crate::{
    server::{Connection, Server, UnfitQuery, scalar},
    sql::{
        Collation, ColumnDef, ColumnName, Expression, Params, SqlType, names_in_plain_query, quote,
        read::computed_column,
    },
};

/// A row of `sp_describe_first_result_set`.
#[derive(Deserialize)]
struct Described {
    is_hidden: bool,
    column_ordinal: i64,
    name: Option<String>,
    is_nullable: bool,
    system_type_name: Option<String>,
    user_type_name: Option<String>,
    max_length: Option<i64>,
    precision: Option<u8>,
    scale: Option<u8>,
    collation_name: Option<String>,
}

pub async fn describe(server: &Server, query: &str) -> Result<Vec<Column>> {
    let mut connection = server.connect().await?;
    let dialect = connection.dialect();
    let mut params = Params::default();
    let text = format!("EXEC sp_describe_first_result_set {}", params.bind(query));
    let rows: Vec<Described> = connection.records(params.finish(text)).await.context(UnfitQuery::Refused)?;
    ensure!(!rows.is_empty(), UnfitQuery::NoColumns);

    let mut columns: Vec<Column> = Vec::new();
    for row in rows.into_iter().filter(|row| !row.is_hidden) {
        // Babelfish calls a column with no name `?column?`.
        let Some(name) = row.name.filter(|name| !name.is_empty() && name != "?column?") else {
            bail!(UnfitQuery::Unnamed(row.column_ordinal));
        };
        ensure!(!columns.iter().any(|c| c.def.name == name), UnfitQuery::NamedTwice(name));
        // A CLR type has only a user type's name.
        let declared = row.system_type_name.or(row.user_type_name).unwrap_or_default();
        let base = dialect.type_of_expression(declared.split('(').next().unwrap_or_default());
        let precision = row.precision.unwrap_or(0);
        let scale = dialect.scale_of_expression(precision, row.scale.unwrap_or(0));
        let ty = SqlType::from_catalog(base, row.max_length.unwrap_or(-1), precision, scale);
        let collation = match row.collation_name {
            Some(name) if ty.is_text() => Collation::new(name, 0),
            _ => None,
        };
        columns.push(ColumnDef { name: name.into(), ty, collation, nullable: row.is_nullable, identity: false }.into());
    }
    read_code_pages(&mut connection, &mut columns).await?;
    Ok(columns)
}

/// Fills in the code pages of the columns' collations, which `sp_describe_first_result_set` does not tell.
async fn read_code_pages(connection: &mut Connection, columns: &mut [Column]) -> Result<()> {
    let collations = columns.iter_mut().filter_map(|c| c.def.collation.as_mut()).collect_vec();
    if collations.is_empty() {
        return Ok(());
    }
    let mut params = Params::default();
    let pages = collations
        .iter()
        .map(|c| format!("CAST(COLLATIONPROPERTY({}, 'CodePage') AS int)", params.bind(c.name())))
        .join(", ");
    let pages = connection.row(params.finish(format!("SELECT {pages}"))).await?;
    for (collation, page) in collations.into_iter().zip(&pages) {
        collation.code_page = scalar::<Option<u32>>(page)?.unwrap_or(0);
    }
    Ok(())
}

impl Table {
    /// Gives the `wanted` columns of a view the types that a read returns. The catalog has the types that they had when
    /// the view was last refreshed.
    pub async fn refresh_view(&mut self, server: &Server, wanted: impl Fn(&str) -> bool) -> Result<()> {
        let is_copyable = |c: &&mut Column| wanted(&c.def.name) && !matches!(c.def.ty, SqlType::Unsupported(_));
        let columns = self.columns.iter_mut().filter(is_copyable).collect_vec();
        if columns.is_empty() {
            return Ok(());
        }
        let query =
            format!("SELECT {} FROM {}", columns.iter().map(|c| quote(&c.def.name)).join(", "), self.name.quoted());
        for (column, Column { def: actual, .. }) in columns.into_iter().zip(describe(server, &query).await?) {
            column.def.nullable |= actual.nullable;
            column.def.ty = actual.ty;
            column.def.collation = actual.collation;
        }
        Ok(())
    }

    /// Adds a column for each expression, with the type that the source reports for it. An expression that has the name
    /// of a column replaces that column.
    pub async fn compute(
        &mut self,
        server: &Server,
        expressions: impl Iterator<Item = &(ColumnName, Expression)>,
    ) -> Result<()> {
        let list = expressions.map(|(name, text)| computed_column(name, &text.0)).join(", ");
        let query = format!("SELECT {list} FROM {}", self.name.quoted());
        let described = describe(server, &query).await?;
        let masked = self.columns.iter().any(|c| c.masked);
        for Column { def, .. } in described {
            // Whether an expression can be NULL depends on settings, and a key is checked anyway.
            let def = ColumnDef { ty: def.ty.stored(), nullable: true, ..def };
            self.put_computed_column(Column { masked, ..def.into() });
        }
        Ok(())
    }

    /// Puts a computed column in the place of the plain column of its name, or else after the other columns.
    fn put_computed_column(&mut self, mut computed: Column) {
        let Some(plain) = self.columns.iter_mut().find(|c| c.def.name == computed.def.name) else {
            self.columns.push(computed);
            return;
        };
        computed.id = plain.id;
        computed.def.name = plain.def.name.clone();
        let alias = plain_alias(plain.id);
        if plain.def.ty.is_moment() || plain.def.ty == SqlType::RowVersion {
            self.plain_columns.push(ColumnDef { name: alias.clone(), ..plain.def.clone() });
        }
        // An index is on the plain values, and says nothing of the computed ones. The spelling counts, since a
        // case-sensitive source can have both `a` and `A`.
        for name in self.indexes.iter_mut().flat_map(|index| &mut index.columns) {
            if name.as_str() == plain.def.name.as_str() {
                *name = alias.clone();
            }
        }
        *plain = computed;
    }
}

/// Returns the indexes on which a read of a view can seek. They are the indexes of its tables, if the view is plain and
/// reads no other view. Under an aggregate or `ROW_NUMBER()`, every page would compute the whole view.
pub async fn indexes_of_view(server: &Server, catalog: &Catalog, view: &Table) -> Result<Vec<Index>> {
    let definition: Option<String> =
        server.connect().await?.value(format!("SELECT OBJECT_DEFINITION({})", view.id)).await?;
    let names = definition.as_deref().and_then(names_in_plain_query).unwrap_or_default();
    let is_named = |table: &&Table| table.id != view.id && names.contains(&table.name.name.to_lowercase());
    let tables = catalog.tables.iter().filter(is_named).collect_vec();
    if tables.iter().any(|table| table.is_view) {
        return Ok(Vec::new());
    }
    let indexes = tables.iter().flat_map(|table| &table.indexes);
    // A join can repeat a row, so no index is unique in the view.
    Ok(indexes.map(|index| Index { unique: false, primary: false, constraint: None, ..index.clone() }).collect())
}
