//! Columns of text for a terminal.

use std::io::{self, Write};

/// Prints `rows` with their columns aligned. A row's last cell may be as long as it likes.
pub(super) fn print(rows: &[Vec<String>]) -> io::Result<()> {
    let width = |column: usize| {
        let cells = rows
            .iter()
            .filter(|row| column + 1 < row.len())
            .map(|row| row[column].chars().count());
        cells.max().unwrap_or(0)
    };
    let widths: Vec<_> = (0..rows.iter().map(Vec::len).max().unwrap_or(0))
        .map(width)
        .collect();
    let mut out = io::stdout().lock();
    rows.iter().try_for_each(|row| {
        let cells: Vec<_> = row
            .iter()
            .zip(&widths)
            .map(|(cell, &width)| format!("{cell:width$}"))
            .collect();
        writeln!(out, "{}", cells.join("  ").trim_end())
    })
}

/// A subscription's roles, as one cell.
pub(super) fn roles(roles: &[String], is_shadow: bool) -> String {
    let roles = if roles.is_empty() {
        "-".to_owned()
    } else {
        roles.join(",")
    };
    if is_shadow {
        format!("shadow {roles}")
    } else {
        roles
    }
}

/// Shortens the cells of the widest columns until the rows fit in `width`. A row of one cell is left alone.
pub(super) fn fit(rows: &mut [Vec<String>], width: usize) {
    let length = |cell: &String| cell.chars().count();
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for row in rows.iter().filter(|row| row.len() > 1) {
        widths
            .iter_mut()
            .zip(row)
            .for_each(|(width, cell)| *width = length(cell).max(*width));
    }
    while widths.iter().map(|it| it + 2).sum::<usize>() > width + 2 {
        widths
            .iter_mut()
            .max()
            .into_iter()
            .for_each(|widest| *widest -= 1);
    }
    for (cell, &width) in rows
        .iter_mut()
        .filter(|row| row.len() > 1)
        .flat_map(|row| row.iter_mut().zip(&widths))
    {
        if length(cell) > width {
            *cell = cell.chars().take(width - 1).chain(['…']).collect();
        }
    }
}

/// A row of anything that can be displayed.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}
pub(super) use row;
