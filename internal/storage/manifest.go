package storage

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
)

// A position is a place in the log. It is always the end of a record.
type position struct {
	Segment uint64 `json:"segment"`
	Offset  int64  `json:"offset"`
}

func (p position) compare(q position) int {
	return cmp.Or(cmp.Compare(p.Segment, q.Segment), cmp.Compare(p.Offset, q.Offset))
}

// A manifest lists the files that hold the node's data. A file is complete before
// it is listed, and is deleted only after it is no longer listed. So a listed
// file that is missing means damage, and any other file is left from a crash.
type manifest struct {
	Segments []*segment   `json:"segments"` // oldest first; the last may be blank
	Snapshot snapshotFile `json:"snapshot"`
	Synced   position     `json:"synced"`     // the log reaches at least this far
	VoidUpTo position     `json:"void_up_to"` // an installed snapshot has replaced the entries up to here
}

// files returns the listed files, with the least size that each must have.
func (m *manifest) files() map[string]int64 {
	sizes := make(map[string]int64)
	for _, s := range m.Segments {
		sizes[s.name()] = s.Size
	}
	if m.Snapshot.Name != "" {
		sizes[m.Snapshot.name()] = m.Snapshot.Size
	}
	return sizes
}

// segmentAfter returns the segment that follows s, or nil.
func (m *manifest) segmentAfter(s *segment) *segment {
	i := slices.Index(m.Segments, s)
	if i+1 == len(m.Segments) {
		return nil
	}
	return m.Segments[i+1]
}

// dropReplacedSegments unlists the leading segments that the snapshot replaces.
// It keeps the last record, which has the hard state, and the entry at the
// snapshot's index, which shows whether the later entries fit the snapshot.
func (m *manifest) dropReplacedSegments() {
	for m.Segments[0].Number < m.Synced.Segment {
		s := m.Segments[0]
		if s.Number >= m.VoidUpTo.Segment && s.maxIndex.Load() >= m.Snapshot.Index {
			return
		}
		m.Segments = m.Segments[1:]
	}
}

// updateManifest stores a changed manifest, and retires the files that it no longer lists.
func (f *Folder) updateManifest(change func(*manifest)) error {
	f.manifestMu.Lock()
	defer f.manifestMu.Unlock()
	old := f.manifest.Load()
	m := *old
	m.Segments = slices.Clone(old.Segments)
	m.Synced = *f.log.end.Load()
	change(&m)
	m.dropReplacedSegments()
	if err := writeSmallFile(f, manifestFile, m); err != nil {
		return err
	}
	f.manifest.Store(&m)
	var unlisted []string
	var freed int64
	listed := m.files()
	for name, size := range old.files() {
		_, stays := listed[name]
		if !stays {
			unlisted, freed = append(unlisted, name), freed+size
		}
	}
	if len(unlisted) > 0 {
		// To delete a large file can take a second, and a commit may be waiting.
		f.pendingBytes.Add(freed)
		f.background.Go(func() {
			f.retire(unlisted)
			f.pendingBytes.Add(-freed)
			f.askForMaintenance() // the log may be waiting for a spare segment
		})
	}
	return nil
}

// retireUnlisted retires the segments and snapshots that a crash left behind.
func (f *Folder) retireUnlisted() {
	listed := f.manifest.Load().files()
	var unlisted []string
	for dir, suffix := range map[string]string{logDir: segmentSuffix, snapshotsDir: snapshotSuffix} {
		entries, _ := os.ReadDir(f.path(dir)) // a file that stays only takes room
		for _, e := range entries {
			name := filepath.Join(dir, e.Name())
			_, stays := listed[name]
			if filepath.Ext(name) == suffix && !stays {
				unlisted = append(unlisted, name)
			}
		}
	}
	f.retire(unlisted)
}
