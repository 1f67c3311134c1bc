package kubernetes

import (
	"os"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/json"

	"github.com/memcas/memcas/internal/version"
)

type manifest struct {
	set      *appsv1.StatefulSet
	budget   *policyv1.PodDisruptionBudget
	services map[string]*corev1.Service
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// readManifest decodes as the API server does in strict mode: a field that is
// unknown, misspelt or repeated is an error.
func readManifest(t *testing.T) manifest {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(appsv1.AddToScheme, corev1.AddToScheme, policyv1.AddToScheme)
	must(t, builder.AddToScheme(scheme))
	decoder := json.NewSerializerWithOptions(json.DefaultMetaFactory, scheme, scheme, json.SerializerOptions{Yaml: true, Strict: true})
	text, err := os.ReadFile("memcas.yaml")
	must(t, err)
	m := manifest{services: map[string]*corev1.Service{}}
	for document := range strings.SplitSeq(string(text), "\n---\n") {
		object, _, err := decoder.Decode([]byte(document), nil, nil)
		must(t, err)
		switch object := object.(type) {
		case *appsv1.StatefulSet:
			m.set = object
		case *policyv1.PodDisruptionBudget:
			m.budget = object
		case *corev1.Service:
			m.services[object.Name] = object
		default:
			t.Fatalf("the test does not know a %T", object)
		}
	}
	return m
}

func TestManifestPartsFitTogether(t *testing.T) {
	m := readManifest(t)
	template := m.set.Spec.Template
	selectors := []*metav1.LabelSelector{m.set.Spec.Selector, m.budget.Spec.Selector}
	for _, service := range m.services {
		selectors = append(selectors, &metav1.LabelSelector{MatchLabels: service.Spec.Selector})
		for _, port := range service.Spec.Ports {
			if got := containerPort(template.Spec.Containers[0], port.Name); got != port.Port {
				t.Errorf("service %s has port %s at %d, and the container at %d", service.Name, port.Name, port.Port, got)
			}
		}
	}
	for _, s := range selectors {
		selector, err := metav1.LabelSelectorAsSelector(s)
		if err != nil || selector.Empty() || !selector.Matches(labels.Set(template.Labels)) {
			t.Errorf("the selector %v does not pick the pods: %v", s, err)
		}
	}
	if spare := int(*m.set.Spec.Replicas-1) / 2; m.budget.Spec.MaxUnavailable.IntValue() != spare {
		t.Errorf("the budget lets %v pods go, and a quorum can spare %d", m.budget.Spec.MaxUnavailable, spare)
	}
	if image := template.Spec.Containers[0].Image; image != "memcas:"+version.String() {
		t.Errorf("the image is %s in release %s", image, version.String())
	}
}

func containerPort(c corev1.Container, name string) int32 {
	for _, port := range c.Ports {
		if port.Name == name {
			return port.ContainerPort
		}
	}
	return 0
}
