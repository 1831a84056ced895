//! Arithmetic on columns, which are vectors that hold one figure for each id.
//!
//! Sums wrap, because a damaged file can claim any amount and must not cause a panic.

/// The item at `index`, after the column has been filled up to there with defaults.
#[inline(always)]
pub fn get_or_grow<T: Default>(column: &mut Vec<T>, index: usize) -> &mut T {
    #[cold]
    fn grow<T: Default>(column: &mut Vec<T>, index: usize) -> &mut T {
        column.resize_with(index + 1, T::default);
        &mut column[index]
    }
    if index < column.len() { &mut column[index] } else { grow(column, index) }
}

#[inline(always)]
pub fn add_wrapping(sum: &mut i64, amount: i64) {
    *sum = sum.wrapping_add(amount);
}

pub fn wrapping_sum(amounts: impl IntoIterator<Item = i64>) -> i64 {
    amounts.into_iter().fold(0, i64::wrapping_add)
}
