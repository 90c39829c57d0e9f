package io.fourfold;

import io.fourfold.v1.Entry;
import io.fourfold.v1.Field;
import java.util.NoSuchElementException;

/** An entry that a group gave to this consumer, and the key of its stream. */
public record Delivery(String key, Entry entry) {
  public String id() {
    return entry.getId();
  }

  /**
   * The first field of this name, as text. A binary value is decoded as UTF-8.
   *
   * @throws NoSuchElementException if there is none
   */
  public String text(String name) {
    Field field = field(name);
    return field.hasBinary() ? field.getBinary().toStringUtf8() : field.getText();
  }

  /**
   * The first field of this name, as bytes. A text value is encoded as UTF-8.
   *
   * @throws NoSuchElementException if there is none
   */
  public byte[] binary(String name) {
    Field field = field(name);
    return (field.hasBinary() ? field.getBinary() : field.getTextBytes()).toByteArray();
  }

  private Field field(String name) {
    return Fields.find(entry, name)
        .orElseThrow(() -> new NoSuchElementException("entry " + id() + " has no field " + name));
  }
}
