//! Aligns columns of text for a terminal.
//!
//! Rows may differ in length. A row of one cell works as a heading that spans the whole table.

use std::io;

use super::output::say;

/// The cells of one line.
pub(super) type Row = Vec<String>;

/// What stands between two columns.
const SEPARATOR: &str = "  ";

/// Makes a [`Row`] of any values that can be displayed. Each cell is one line of plain text.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$(hookwire_proto::text::printable(&$cell.to_string())),*] };
}
pub(super) use row;

/// Prints `rows` with their columns aligned.
pub(super) fn print(rows: &[Row]) -> io::Result<()> {
    // Nothing follows the last cell of a row, so that cell does not widen its column.
    let mut widths = vec![0; column_count(rows)];
    for row in rows {
        if let Some((_last, others)) = row.split_last() {
            widen(&mut widths, others);
        }
    }

    for row in rows {
        let mut line = String::new();
        for (cell, &width) in row.iter().zip(&widths) {
            line += &format!("{cell:width$}{SEPARATOR}");
        }
        say!("{}", line.trim_end())?;
    }
    Ok(())
}

/// Shortens the cells of the widest columns until the rows fit in `max_width`. Headings are left as
/// they are.
pub(super) fn fit(rows: &mut [Row], max_width: usize) {
    let is_heading = |row: &Row| row.len() <= 1;
    let mut widths = vec![0; column_count(rows)];
    for row in rows.iter() {
        if !is_heading(row) {
            widen(&mut widths, row);
        }
    }

    let separators = SEPARATOR.len() * widths.len().saturating_sub(1);
    while widths.iter().sum::<usize>() + separators > max_width {
        if let Some(widest) = widths.iter_mut().max() {
            *widest -= 1;
        }
    }

    for row in rows {
        if is_heading(row) {
            continue;
        }
        for (cell, &width) in row.iter_mut().zip(&widths) {
            if cell.chars().count() > width {
                *cell = cell.chars().take(width - 1).collect();
                cell.push('…');
            }
        }
    }
}

/// Pads the cells from the column `first` on at the left, as suits figures.
pub(super) fn align_right(rows: &mut [Row], first: usize) {
    let mut widths = vec![0; column_count(rows)];
    for row in rows.iter() {
        widen(&mut widths, row);
    }
    for row in rows {
        for (cell, &width) in row.iter_mut().zip(&widths).skip(first) {
            *cell = format!("{cell:>width$}");
        }
    }
}

fn column_count(rows: &[Row]) -> usize {
    rows.iter().map(Vec::len).max().unwrap_or(0)
}

/// Makes each of `widths` large enough for the cell in its column.
fn widen(widths: &mut [usize], cells: &[String]) {
    for (width, cell) in widths.iter_mut().zip(cells) {
        *width = cell.chars().count().max(*width);
    }
}

/// Returns the cell for a subscription's roles.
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

/// Returns the cell for a value that may be missing.
pub(super) fn or_dash(cell: Option<String>) -> String {
    cell.unwrap_or_else(|| "-".to_owned())
}
