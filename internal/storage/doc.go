// Package storage keeps a node's data folder: its identity, its Raft log and
// its latest snapshot. It knows Raft's types, but none of Raft's rules.
// docs/formats.md describes the files.
//
// A folder is opened in three steps, and only the last one writes:
//
//	f, err := storage.Open(dir)    // locks the folder and reads the identity
//	state, err := f.Load(restore)  // reads and verifies everything else
//	err = f.Start()                // repairs what a crash left
//
// After that, [Folder.Save] appends to the log. When [Usage.SnapshotDue] says so,
// the caller writes a snapshot with [Folder.CreateSnapshot], and
// [Folder.UseSnapshot] deletes the log that the snapshot replaces.
package storage
