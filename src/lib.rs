//! headgate

#[allow(dead_code, unused_imports)]
mod cdc;
#[allow(dead_code, unused_imports)]
mod gate;
#[allow(dead_code, unused_imports)]
mod policy;
#[allow(dead_code, unused_imports)]
mod schema;
