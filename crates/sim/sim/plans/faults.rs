//! Finds, in the text of a Postgres plan, the steps whose cost grows with a table's size.

/// A step of a plan.
struct Step<'a> {
    indent: usize,
    /// Such as `Index Scan using head_pkey on head h`.
    title: &'a str,
    /// Such as `Index Cond: (stream_id = s.id)`.
    details: Vec<&'a str>,
}

/// The tables that can grow large, and the conditions of their partial indexes.
pub(super) struct Schema {
    pub(super) large_tables: Vec<String>,
    pub(super) indexed_conditions: Vec<String>,
}

impl Step<'_> {
    fn detail(&self, label: &str) -> &str {
        self.details.iter().find_map(|detail| detail.strip_prefix(label)).unwrap_or_default()
    }

    /// The table that it scans, and the name by which other steps know that.
    fn table(&self) -> Option<(&str, &str)> {
        let (kind, names) = self.title.split_once(" on ")?;
        (kind.contains("Scan") && kind != "Tid Scan")
            .then(|| names.split_once(' ').unwrap_or((names, names)))
    }
}

fn steps(plan: &str) -> Vec<Step<'_>> {
    let mut steps = Vec::<Step<'_>>::new();
    for line in plan.lines() {
        let text = line.trim_start();
        let begins_step =
            ["->", "SubPlan", "InitPlan", "CTE"].iter().any(|it| text.starts_with(it));
        match steps.last_mut() {
            Some(step) if !begins_step => step.details.push(text),
            _ => steps.push(Step {
                indent: line.len() - text.len(),
                title: text.trim_start_matches(['-', '>', ' ']),
                details: Vec::new(),
            }),
        }
    }
    steps
}

/// The first fault of a plan.
pub(super) fn fault_of(plan: &str, schema: &Schema) -> Option<String> {
    let (steps, mut above) = (steps(plan), Vec::<&Step<'_>>::new());
    for step in &steps {
        above.retain(|other| other.indent < step.indent);
        if let Some((table, alias)) = step.table()
            && schema.large_tables.iter().any(|large| large == table)
            && let Some(fault) = fault_of_scan(step, alias, &above, schema)
        {
            return Some(format!("{fault} {table}"));
        }
        above.push(step);
    }
    None
}

/// `above` has the steps that a scan's rows pass through, the nearest last.
fn fault_of_scan(
    scan: &Step<'_>,
    alias: &str,
    above: &[&Step<'_>],
    schema: &Schema,
) -> Option<&'static str> {
    // Steps beyond a limit see only a page, and those beyond a subquery only its result.
    let is_bound = |step: &&&Step<'_>| step.title == "Limit" || step.title.contains("Plan");
    let between = Vec::from_iter(above.iter().rev().take_while(|step| !is_bound(step)));
    let is_paged = above.iter().rfind(is_bound).is_some_and(|step| step.title == "Limit");
    let condition = scan.detail("Index Cond: ");
    let is_looked_up =
        condition.contains('.') && above.last().is_some_and(|step| step.title.contains("Loop"));
    let is_passed_over = |column: &str| !condition.contains(&format!("({column} = "));
    let joins_by_filter = between.iter().any(|step| {
        let equalities =
            step.detail("Join Filter: ").split(" AND ").filter(|it| it.contains(" = "));
        let sides = equalities.flat_map(|equality| equality.split(['(', ')', ' ']));
        // The outer side of a join is paged by a range, and is not looked up.
        let mut columns = sides.filter_map(|side| side.strip_prefix(alias)?.strip_prefix('.'));
        !(is_paged && condition.contains(['<', '>'])) && columns.any(is_passed_over)
    });
    let has_unused_index = schema.indexed_conditions.iter().any(|it| scan.detail("Filter: ") == it);

    if scan.title.contains("Seq Scan") || (condition.is_empty() && !is_paged) {
        Some("reads all of")
    } else if is_paged && !is_looked_up && between.iter().any(|step| step.title == "Sort") {
        Some("sorts, to find a page of")
    } else if joins_by_filter {
        Some("reads more than it joins of")
    } else if is_paged && has_unused_index && scan.title.contains("_pkey") {
        Some("passes over a partial index of")
    } else {
        None
    }
}
