//! Batches, control flow and the statements that change rows.

use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{TableWithJoins, With};
use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::{Change, Execute, Insert, InsertBulk, Name, Output, Setting, Statement};
use crate::error::{Error, Result, fail};
use crate::types::Type;

/// Options that drivers set at login, and that change nothing here.
const INERT_OPTIONS: [&str; 9] = [
    "ANSI_DEFAULTS",
    "ANSI_NULLS",
    "ANSI_NULL_DFLT_ON",
    "ANSI_WARNINGS",
    "ARITHABORT",
    "CONCAT_NULL_YIELDS_NULL",
    "CURSOR_CLOSE_ON_COMMIT",
    "NUMERIC_ROUNDABORT",
    "QUOTED_IDENTIFIER",
];

pub fn parse_batch(text: &str) -> Result<Vec<Statement>> {
    let statements = Cursor::new(text)?.statements_to_end()?;
    if statements.len() > 1 && statements.iter().any(|s| matches!(s, Statement::InsertBulk(_))) {
        fail!(428, "Insert bulk cannot be used in a multi-statement batch.");
    }
    Ok(statements)
}

/// The declarations that `sp_executesql` takes, such as `@a int, @b nvarchar(10)`.
pub fn parse_parameters(text: &str) -> Result<Vec<(String, Type)>> {
    let mut cursor = Cursor::new(text)?;
    if *cursor.peek(0) == Token::EOF { Ok(Vec::new()) } else { cursor.list(Cursor::parameter) }
}

/// A name inside a string, as `OBJECT_ID` takes it.
pub fn parse_name(text: &str) -> Option<Name> {
    let mut cursor = Cursor::new(text).ok()?;
    cursor.name().ok().filter(|_| *cursor.peek(0) == Token::EOF)
}

impl Cursor {
    pub fn statements_to_end(&mut self) -> Result<Vec<Statement>> {
        self.statements(|cursor| *cursor.peek(0) == Token::EOF)
    }

    fn statements(&mut self, mut done: impl FnMut(&mut Self) -> bool) -> Result<Vec<Statement>> {
        let mut statements = Vec::new();
        loop {
            self.skip_semicolons();
            if done(self) {
                return Ok(statements);
            }
            statements.push(self.statement()?);
        }
    }

    pub fn parameter(&mut self) -> Result<(String, Type)> {
        let name = self.identifier()?;
        self.eat("AS");
        Ok((name, self.data_type()?))
    }

    fn statement(&mut self) -> Result<Statement> {
        self.skip_semicolons();
        if self.eat("WITH") {
            return self.with();
        } else if self.at("SELECT") || *self.peek(0) == Token::LParen {
            return Ok(Statement::Select(self.parser.parse_query()?));
        }
        let Token::Word(word) = self.peek(0) else {
            return Err(self.unexpected());
        };
        let word = word.value.to_uppercase();
        self.parser.advance_token();
        let transaction = |cursor: &mut Self| cursor.eat_any(&["TRANSACTION", "TRAN"]).is_some();
        Ok(match word.as_str() {
            "BEGIN" if transaction(self) => Statement::Begin,
            "BEGIN" if self.at("TRY") => return Err(Error::unsupported("TRY and CATCH")),
            "BEGIN" => Statement::Block(self.statements(|cursor| cursor.eat("END"))?),
            "COMMIT" | "ROLLBACK" => {
                transaction(self);
                if word == "COMMIT" { Statement::Commit } else { Statement::Rollback }
            }
            "IF" => {
                let (condition, then) = (self.expr()?.into(), self.statement()?.into());
                self.skip_semicolons();
                Statement::If { condition, then, otherwise: self.after("ELSE", Self::statement)?.map(Box::new) }
            }
            "WHILE" => Statement::While { condition: self.expr()?.into(), body: self.statement()?.into() },
            "RETURN" => Statement::Return,
            "DECLARE" => Statement::Block(self.list(Self::declaration)?),
            "SET" if self.at_variable() => {
                let variable = self.identifier()?;
                self.expect_token(Token::Eq)?;
                Statement::Assign { variable, value: self.expr()?.into() }
            }
            "SET" => self.setting()?,
            "THROW" => match <[_; 3]>::try_from(self.list(Self::expr)?) {
                Ok([number, message, _state]) => Statement::Throw { number: number.into(), message: message.into() },
                Err(_) => return Err(self.unexpected()),
            },
            "PRINT" => Statement::Print(self.expr()?.into()),
            "WAITFOR" if self.eat("DELAY") => Statement::WaitFor(self.expr()?.into()),
            "EXEC" | "EXECUTE" => Statement::Execute(self.execute()?),
            "USE" => Statement::Use(self.identifier()?),
            "INSERT" if self.eat("BULK") => Statement::InsertBulk(self.insert_bulk()?),
            "INSERT" => Statement::Insert(self.insert()?),
            "UPDATE" if self.eat("STATISTICS") => self.name().map(|_| Statement::Block(Vec::new()))?,
            "UPDATE" => Statement::Change(self.change(true)?.into()),
            "DELETE" => Statement::Change(self.change(false)?.into()),
            "CREATE" => self.create()?,
            "ALTER" => self.alter()?,
            "DROP" => self.drop()?,
            "TRUNCATE" => self.truncate()?,
            "ENABLE" | "DISABLE" => self.enable_trigger(word == "ENABLE")?,
            "MERGE" | "GRANT" | "DENY" | "REVOKE" | "DBCC" | "SAVE" | "RAISERROR" => {
                return Err(Error::unsupported(word));
            }
            _ => {
                self.parser.prev_token();
                return Err(self.unexpected());
            }
        })
    }

    /// Common table expressions, and the statement that they belong to.
    fn with(&mut self) -> Result<Statement> {
        let cte_tables = self.list(|cursor| Ok(cursor.parser.parse_cte()?))?;
        let mut statement = self.statement()?;
        let slot = match &mut statement {
            Statement::Select(query) | Statement::Insert(Insert { source: Some(query), .. }) => &mut query.with,
            Statement::Change(change) => &mut change.with,
            _ => return Err(self.unexpected()),
        };
        *slot = Some(With { with_token: AttachedToken::empty(), recursive: false, cte_tables });
        Ok(statement)
    }

    fn declaration(&mut self) -> Result<Statement> {
        let (variable, ty) = self.parameter()?;
        let mut steps = vec![Statement::Declare { variable: variable.clone(), ty }];
        if self.eat_token(Token::Eq) {
            steps.push(Statement::Assign { variable, value: self.expr()?.into() });
        }
        Ok(Statement::Block(steps))
    }

    fn setting(&mut self) -> Result<Statement> {
        let setting = if self.eat("LOCK_TIMEOUT") {
            Setting::LockTimeout(self.integer()?)
        } else if self.eat("IDENTITY_INSERT") {
            Setting::IdentityInsert(self.name()?, self.on_or_off()?)
        } else if self.eat("TRANSACTION ISOLATION LEVEL") {
            let levels = ["READ COMMITTED", "READ UNCOMMITTED", "REPEATABLE READ", "SERIALIZABLE", "SNAPSHOT"];
            Setting::Snapshot(self.eat_any(&levels).ok_or_else(|| self.unexpected())? == "SNAPSHOT")
        } else if self.eat_any(&["DEADLOCK_PRIORITY", "TEXTSIZE", "DATEFORMAT", "LANGUAGE"]).is_some() {
            self.eat_token(Token::Minus);
            self.parser.advance_token();
            Setting::Other
        } else {
            let options = self.list(Self::identifier)?;
            let on = self.on_or_off()?;
            let set = |option: String| match option.to_uppercase().as_str() {
                "XACT_ABORT" => Ok(Setting::XactAbort(on)),
                "NOCOUNT" => Ok(Setting::NoCount(on)),
                "ANSI_PADDING" => Ok(Setting::AnsiPadding(on)),
                "IMPLICIT_TRANSACTIONS" if !on => Ok(Setting::Other),
                option if INERT_OPTIONS.contains(&option) => Ok(Setting::Other),
                option => Err(Error::unsupported(format_args!("SET {option}"))),
            };
            return options
                .into_iter()
                .map(|option| set(option).map(Statement::Set))
                .collect::<Result<_>>()
                .map(Statement::Block);
        };
        Ok(Statement::Set(setting))
    }

    /// The `@name =` before a procedure or an argument.
    fn assigned_variable(&mut self) -> Result<Option<String>> {
        if !self.at_variable() || *self.peek(1) != Token::Eq {
            return Ok(None);
        }
        let name = self.identifier()?;
        self.parser.advance_token();
        Ok(Some(name))
    }

    fn execute(&mut self) -> Result<Execute> {
        if *self.peek(0) == Token::LParen {
            let arguments = vec![(None, self.parenthesized(Self::expr)?)];
            return Ok(Execute { status: None, procedure: "sp_executesql".into(), arguments });
        }
        let (status, procedure) = (self.assigned_variable()?, self.name()?.object);
        let arguments = match self.peek(0) {
            Token::SemiColon | Token::EOF => Vec::new(),
            _ => self.list(|cursor| Ok((cursor.assigned_variable()?, cursor.parser.parse_prefix()?)))?,
        };
        Ok(Execute { status, procedure, arguments })
    }

    fn table_hints(&mut self) -> Result<()> {
        if self.at("WITH") && *self.peek(1) == Token::LParen {
            self.after("WITH", |cursor| cursor.tuple(Self::expr))?;
        }
        Ok(())
    }

    fn output(&mut self) -> Result<Option<Output>> {
        self.after("OUTPUT", |cursor| cursor.list(|cursor| Ok(cursor.parser.parse_select_item()?)))
    }

    fn insert(&mut self) -> Result<Insert> {
        self.eat("INTO");
        let table = self.name()?;
        self.table_hints()?;
        let columns = Some(self.optional_tuple(Self::identifier)?).filter(|columns| !columns.is_empty());
        let output = self.output()?;
        let source = if self.eat("DEFAULT VALUES") { None } else { Some(self.parser.parse_query()?) };
        Ok(Insert { table, columns, source, output })
    }

    fn change(&mut self, is_update: bool) -> Result<Change> {
        let top = self.after("TOP", |cursor| cursor.parenthesized(Self::expr))?;
        if !is_update {
            self.eat("FROM");
        }
        let target = self.parser.parse_object_name(false)?;
        self.table_hints()?;
        let mut assignments = Vec::new();
        if is_update {
            self.expect("SET")?;
            assignments = self.list(|cursor| {
                let column = cursor.name()?.object;
                cursor.expect_token(Token::Eq)?;
                Ok((column, cursor.expr()?))
            })?;
        }
        let output = self.output()?;
        let table = |cursor: &mut Self| -> Result<TableWithJoins> { Ok(cursor.parser.parse_table_and_joins()?) };
        let from = self.after("FROM", |cursor| cursor.list(table))?.unwrap_or_default();
        Ok(Change { with: None, top, target, assignments, output, from, filter: self.after("WHERE", Self::expr)? })
    }

    fn insert_bulk(&mut self) -> Result<InsertBulk> {
        let mut bulk = InsertBulk { table: self.name()?, ..Default::default() };
        bulk.columns = self.tuple(|cursor| {
            let name = cursor.identifier()?;
            let ty = cursor.data_type().map_err(|error| {
                Error::new(4816, format!("Invalid column type from bcp client for column '{name}'. {}", error.message))
            })?;
            let collation = cursor.after("COLLATE", Self::collation)?;
            cursor.eat_any(&["NULL", "NOT NULL"]);
            Ok((name, ty, collation))
        })?;
        let option = |cursor: &mut Self| {
            match cursor.identifier()?.to_uppercase().as_str() {
                "CHECK_CONSTRAINTS" => bulk.check_constraints = true,
                "FIRE_TRIGGERS" => bulk.fire_triggers = true,
                "KEEP_NULLS" => bulk.keep_nulls = true,
                "ORDER" => bulk.order = cursor.tuple(Self::key_part)?,
                "TABLOCK" => {}
                "ROWS_PER_BATCH" | "KILOBYTES_PER_BATCH" => {
                    cursor.expect_token(Token::Eq)?;
                    cursor.integer()?;
                }
                other => fail!(102, "Incorrect syntax near '{other}'."),
            }
            Ok(())
        };
        self.after("WITH", |cursor| cursor.tuple(option))?;
        Ok(bulk)
    }
}
