import { fileURLToPath } from "node:url";
import protobuf from "protobufjs";

// Parsing etcd3's .proto files is slow and needs them on disk, so the build swaps this module for its result.
const root = new protobuf.Root().loadSync(fileURLToPath(import.meta.resolve("etcd3/proto/rpc.proto")), {
  keepCase: true,
});
// etcd 3.6 added these after etcd3's copy was made.
root.define("etcdserverpb").add(
  new protobuf.Type("DowngradeInfo").add(new protobuf.Field("enabled", 1, "bool")).add(
    new protobuf.Field("targetVersion", 2, "string"),
  ),
);
root.lookupType("etcdserverpb.StatusResponse")
  .add(new protobuf.Field("storageVersion", 11, "string"))
  .add(new protobuf.Field("dbSizeQuota", 12, "int64"))
  .add(new protobuf.Field("downgradeInfo", 13, "DowngradeInfo"));

export const schema: protobuf.INamespace = root.toJSON();
