//! Messages that tell the owner of a topic what has happened to it.
