//! A lock for state that cannot be trusted once work on it has failed.

use std::io;

use parking_lot::{Mutex, MutexGuard};

/// After an error or a panic under the lock, every later use fails with the same message.
pub struct PoisonLock<T>(Mutex<Result<T, String>>);

pub struct PoisonGuard<'a, T>(MutexGuard<'a, Result<T, String>>);

impl<T> PoisonLock<T> {
    pub fn new(contents: T) -> Self {
        Self(Mutex::new(Ok(contents)))
    }

    pub fn lock(&self) -> PoisonGuard<'_, T> {
        PoisonGuard(self.0.lock())
    }

    pub fn with<U>(&self, work: impl FnOnce(&mut T) -> io::Result<U>) -> io::Result<U> {
        self.lock().run(work)
    }
}

impl<T> PoisonGuard<'_, T> {
    pub fn run<U>(mut self, work: impl FnOnce(&mut T) -> io::Result<U>) -> io::Result<U> {
        if let Err(message) = &*self.0 {
            return Err(poisoned(message));
        }
        // The contents are out of the lock meanwhile, so that a panic leaves an error in their place.
        let mut contents =
            std::mem::replace(&mut *self.0, Err(String::new())).map_err(io::Error::other)?;
        let result = work(&mut contents);
        *self.0 = result.as_ref().map(|_| contents).map_err(ToString::to_string);
        result
    }
}

fn poisoned(message: &str) -> io::Error {
    io::Error::other(if message.is_empty() { "a thread panicked" } else { message })
}
