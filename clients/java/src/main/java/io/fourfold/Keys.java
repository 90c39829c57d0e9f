package io.fourfold;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.protobuf.Descriptors.FieldDescriptor;
import com.google.protobuf.Message;
import io.fourfold.v1.Command;
import java.util.List;

/** Where keys belong in a split cluster. */
public final class Keys {
  private static final int SLOTS = 16_384;

  /** These hold a request's keys, or messages that do. The first that is set counts. */
  private static final List<String> KEY_FIELDS =
      List.of("key", "destination", "keys", "streams", "commands");

  private Keys() {}

  /** The key's slot, as in Redis Cluster. Keys with the same {tag} are always in one partition. */
  public static int slot(String key) {
    int open = key.indexOf('{');
    int close = open < 0 ? -1 : key.indexOf('}', open);
    String hashed = close > open + 1 ? key.substring(open + 1, close) : key;
    // CRC16/XMODEM, a byte at a time.
    int crc = 0;
    for (byte next : hashed.getBytes(UTF_8)) {
      int mixed = (crc >> 8) ^ (next & 0xff);
      mixed ^= mixed >> 4;
      crc = ((crc << 8) ^ (mixed << 12) ^ (mixed << 5) ^ mixed) & 0xffff;
    }
    return crc % SLOTS;
  }

  /** The key by which a request is routed, or "" if it has none. */
  static String first(Object value) {
    if (value instanceof String key) {
      return key;
    }
    if (value instanceof List<?> items) {
      return items.isEmpty() ? "" : first(items.get(0));
    }
    if (value instanceof Command command) {
      int number = command.getRequestCase().getNumber();
      return firstIn(command, Command.getDescriptor().findFieldByNumber(number));
    }
    if (value instanceof Message message) {
      for (String name : KEY_FIELDS) {
        String key = firstIn(message, message.getDescriptorForType().findFieldByName(name));
        if (!key.isEmpty()) {
          return key;
        }
      }
    }
    return "";
  }

  private static String firstIn(Message message, FieldDescriptor field) {
    return field == null ? "" : first(message.getField(field));
  }
}
