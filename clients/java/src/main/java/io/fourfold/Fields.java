package io.fourfold;

import com.google.protobuf.ByteString;
import io.fourfold.v1.Entry;
import io.fourfold.v1.Field;
import java.util.Optional;

/** Makes and finds the fields of stream entries. */
public final class Fields {
  private Fields() {}

  public static Field text(String name, String value) {
    return Field.newBuilder().setName(name).setText(value).build();
  }

  public static Field binary(String name, byte[] value) {
    return Field.newBuilder().setName(name).setBinary(ByteString.copyFrom(value)).build();
  }

  /** The entry's first field of this name. */
  public static Optional<Field> find(Entry entry, String name) {
    return entry.getFieldsList().stream().filter(field -> field.getName().equals(name)).findFirst();
  }
}
