<?xml version="1.0" encoding="UTF-8"?>
<!-- Debezium's PostgreSQL connector, which Connect loads as a plugin. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>headgate.rig</groupId>
  <artifactId>debezium</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>io.debezium</groupId>
      <artifactId>debezium-connector-postgres</artifactId>
      <version>3.6.3.Final</version>
    </dependency>
  </dependencies>
</project>
