//! Turns a statement into SQLite's dialect, with its `input` as the parameters of one row.
//!
//! A subquery can stand for any input. But SQLite may build a temporary table for it, at each row, which
//! costs more than the row's own work. So the commonest forms take their parameters directly.

use super::split_input;

const REWRITES: [(&str, &str); 6] = [
    ("pico.", ""),
    ("$", "?"),
    ("GREATEST(", "MAX("),
    ("LEAST(", "MIN("),
    // A write transaction has the whole database to itself.
    ("FOR UPDATE", ""),
    ("SKIP LOCKED", ""),
];

/// A statement around its `FROM input(…)`.
struct Parts<'a> {
    before: &'a str,
    columns: &'a [&'a str],
    after: &'a str,
}

pub(super) fn translate(sql: &str) -> String {
    let sql = REWRITES.iter().fold(sql.to_owned(), |sql, (from, to)| sql.replace(from, to));
    let Some((before, columns, after)) = split_input(&sql) else { return sql };
    let columns = Vec::from_iter(columns.split(',').map(str::trim));
    let direct = before.trim_end().strip_suffix("FROM").and_then(|before| {
        let parts = Parts { before: before.trim_end(), columns: &columns, after };
        parts.as_comparison().or_else(|| parts.as_values()).or_else(|| parts.as_update())
    });
    // SQLite counts a statement's parameters by the highest.
    let last = format!("?{}", columns.len());
    direct.filter(|sql| sql.contains(&last)).unwrap_or_else(|| {
        let aliases = columns.iter().zip(1..).map(|(name, number)| format!("?{number} AS {name}"));
        let sql =
            format!("{before}(SELECT {}) AS input{after}", Vec::from_iter(aliases).join(", "));
        bind(&sql, "?input.", &columns)
    })
}

impl Parts<'_> {
    /// `key IN (SELECT … FROM input(…))` becomes `key = (…)`.
    fn as_comparison(&self) -> Option<String> {
        let (before, list) = self.before.rsplit_once(" IN (SELECT ")?;
        let after = self.after.strip_prefix(')').filter(|_| !before.ends_with("NOT"))?;
        Some(format!("{before} = ({}){after}", self.values_of(list)?))
    }

    /// `INSERT … SELECT … FROM input(…)`, with no condition, becomes `INSERT … VALUES (…)`.
    fn as_values(&self) -> Option<String> {
        let (before, list) = self.before.split_once("SELECT ")?;
        let after = self.after.trim_start();
        let after = after.strip_prefix("WHERE true").unwrap_or(after).trim_start();
        let is_plain = after.is_empty() || after.starts_with("ON CONFLICT");
        let values = self.values_of(list).filter(|_| is_plain && before.starts_with("INSERT"))?;
        Some(format!("{before}VALUES ({values}) {after}"))
    }

    /// `UPDATE … FROM input(…) WHERE …` loses its `FROM`.
    fn as_update(&self) -> Option<String> {
        let Self { before, columns, after } = self;
        let is_outermost = before.matches('(').count() == before.matches(')').count();
        (before.starts_with("UPDATE") && is_outermost && after.trim_start().starts_with("WHERE"))
            .then(|| {
                bind(&format!("{before}{after}").replace("?input.", "input."), "input.", columns)
            })
    }

    /// The parameters for a list of the input's columns and of constants.
    fn values_of(&self, list: &str) -> Option<String> {
        let list = if list == "*" { &self.columns.join(", ") } else { list };
        (!list.contains(['(', '.'])).then(|| bind(list, "", self.columns))
    }
}

/// Puts a column's parameter in the place of each word that is its name after `prefix`.
fn bind(sql: &str, prefix: &str, columns: &[&str]) -> String {
    let ends_word = |letter: char| !letter.is_alphanumeric() && !"_.?'".contains(letter);
    let bound = sql.split_inclusive(ends_word).map(|piece| {
        let (word, end) = piece.split_at(piece.find(ends_word).unwrap_or(piece.len()));
        match columns.iter().position(|&name| word.strip_prefix(prefix) == Some(name)) {
            Some(index) => format!("?{}{end}", index + 1),
            None => piece.to_owned(),
        }
    });
    bound.collect()
}

#[cfg(test)]
mod tests {
    use super::translate;

    #[test]
    fn the_commonest_forms_take_their_parameters_directly() {
        for (sql, expected) in [
            (
                "DELETE FROM pico.t WHERE (x, y) IN (SELECT * FROM input(a, b)) AND z = 0",
                "DELETE FROM t WHERE (x, y) = (?1, ?2) AND z = 0",
            ),
            (
                "INSERT INTO pico.t SELECT b, 0, 'a', a FROM input(a, b) WHERE true ON CONFLICT DO NOTHING",
                "INSERT INTO t VALUES (?2, 0, 'a', ?1) ON CONFLICT DO NOTHING",
            ),
            (
                "UPDATE pico.t SET clean = input.cleaned FROM input(clean, cleaned) WHERE id = input.clean",
                "UPDATE t SET clean = ?2 WHERE id = ?1",
            ),
        ] {
            assert_eq!(translate(sql), expected);
        }
    }

    #[test]
    fn any_other_form_gets_a_subquery() {
        for sql in [
            "SELECT x FROM t WHERE x NOT IN (SELECT * FROM input(a))",
            "DELETE FROM t WHERE x IN (SELECT a FROM input(a) JOIN u ON u.y = input.a)",
            "INSERT INTO t SELECT a FROM input(a) WHERE a > 0",
            "UPDATE t SET x = 1 WHERE y = (SELECT MAX(a) FROM input(a) WHERE input.a > 0)",
            "UPDATE t SET x = 1 FROM input(a) WHERE y = 2",
        ] {
            assert_eq!(translate(sql), sql.replace("input(a)", "(SELECT ?1 AS a) AS input"));
        }
    }
}
