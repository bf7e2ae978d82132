//! fleet 1.0's table layout: columns padded with tabs alone.

use crate::out;

const TAB: usize = 8;

pub fn render(rows: &[Vec<String>]) -> String {
    let rows: Vec<Vec<String>> = rows
        .iter()
        .map(|row| row.iter().map(|cell| out::escape(cell)).collect())
        .collect();
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = (cell.chars().count() + 1).next_multiple_of(TAB).max(*width);
        }
    }
    let mut text = String::new();
    for row in &rows {
        let mut padding = 0;
        for (width, cell) in widths.iter().zip(row) {
            text.extend(std::iter::repeat_n('\t', padding));
            text.push_str(cell);
            padding = (width - cell.chars().count()).div_ceil(TAB);
        }
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn widths_count_characters_and_round_up_to_a_tab_stop() {
        let rows = [["ééééééé", "12345678", "x"], ["a", "b\tc", "y"]];
        let rows = rows.map(|row| row.map(String::from).to_vec());
        assert_eq!(
            super::render(&rows),
            "ééééééé\t12345678\tx\na\tb\\tc\t\ty\n"
        );
    }
}
