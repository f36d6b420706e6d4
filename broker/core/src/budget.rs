//! A bounded resource that several users share, of which no user can take all (promise P8).
//!
//! A user may take more only while it holds less than is left free. So one user alone gets half of
//! the resource, two get a third each, and a user that holds nothing always finds room. Network
//! switches share their buffers by the same rule, and call it a dynamic threshold.

use std::{collections::HashMap, hash::Hash};

/// What each user holds of one resource.
pub struct SharedBudget<User> {
    limit: u64,
    total: u64,
    held: HashMap<User, u64>,
}

impl<User: Clone + Eq + Hash> SharedBudget<User> {
    /// Returns a budget of `limit` units. The last amount that is taken may exceed the limit, so
    /// that no amount is too large to be taken ever.
    pub fn new(limit: u64) -> Self {
        Self {
            limit,
            total: 0,
            held: HashMap::new(),
        }
    }

    /// Takes `amount` for `user`, and returns `true`, unless the user has its share already.
    pub fn try_take(&mut self, user: &User, amount: u64) -> bool {
        let free = self.limit.saturating_sub(self.total);
        match self.held.get_mut(user) {
            Some(held) if *held < free => *held += amount,
            None if free > 0 => drop(self.held.insert(user.clone(), amount)),
            _ => return false,
        }
        self.total += amount;
        true
    }

    /// Whether `user` has taken anything that it has not given back.
    pub fn holds_any(&self, user: &User) -> bool {
        self.held.contains_key(user)
    }

    /// Returns an amount that `user` has taken.
    pub fn give_back(&mut self, user: &User, amount: u64) {
        if let Some(held) = self.held.get_mut(user) {
            *held -= amount;
            self.total -= amount;
            if *held == 0 {
                self.held.remove(user);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(budget: &mut SharedBudget<char>, user: char) -> usize {
        let mut taken = 0;
        while budget.try_take(&user, 1) {
            taken += 1;
        }
        taken
    }

    #[test]
    fn each_greedy_user_leaves_room_for_the_next_and_room_that_is_given_back_is_free() {
        let mut budget = SharedBudget::new(1000);
        let shares = ['a', 'b', 'c'].map(|user| take_all(&mut budget, user));
        assert_eq!(shares, [500, 250, 125]);
        budget.give_back(&'a', 500);
        budget.give_back(&'c', 125);
        assert_eq!(take_all(&mut budget, 'b'), 250);
    }
}
