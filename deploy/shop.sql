-- The table that the Compose pipeline starts with.
CREATE TABLE orders (
    id   serial PRIMARY KEY,
    item text NOT NULL,
    note text
);

INSERT INTO orders (item, note) VALUES ('kettle', 'gift wrap'), ('teapot', NULL);
