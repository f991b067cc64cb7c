{{- if .Values.injection.enabled }}
{{- $parts := dict "chart" . "injected" true }}
{{- $ours := include "fr-exporter.initContainers" $parts | fromYamlArray }}
{{- $prepare := index $ours 0 }}
{{- $sidecar := index $ours 1 }}
{{- $limits := .Values.sidecar.resources.limits }}
apiVersion: {{ include "fr-exporter.admissionApi" . }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ include "fr-exporter.fullname" . }}
  labels: {{- include "fr-exporter.labels" . | nindent 4 }}
spec:
  # A failure leaves the pod as it was. There is one mutation, so none is ever half applied.
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    namespaceSelector: {{- toYaml .Values.injection.namespaceSelector | nindent 6 }}
    objectSelector:
      matchLabels:
        fr-exporter/mode: inject
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  # Pods that the patch would make invalid.
  matchConditions:
    - name: our-names-are-free
      expression: >-
        !(object.spec.containers + object.spec.?initContainers.orValue([]) + object.spec.?volumes.orValue([]))
        .exists(item, item.name in ['fr-exporter', 'fr-exporter-probe', 'fr-exporter-stats', 'fr-exporter-dumps', 'fr-exporter-web'])
    - name: linux
      expression: >-
        object.spec.?os.name.orValue('linux') == 'linux'
  variables:
    # The job and the attempt.
    - name: labels
      expression: object.metadata.labels
    - name: controllers
      expression: object.metadata.?ownerReferences.orValue([]).filter(owner, owner.?controller.orValue(false))
    - name: job
      expression: >-
        ({{ toJson .Values.injection.jobLabels }}.map(key, variables.labels[?key].orValue(''))
        + variables.controllers.map(owner, owner.name)
        + [object.metadata.?name.orValue(''), object.metadata.?generateName.orValue('')]).filter(name, name != '')[0]
    # A controller's UID will do only if it owns the whole job: pods that differ in attempt are never compared.
    - name: attempts
      expression: >-
        ({{ toJson .Values.injection.attemptLabels }}.map(key, variables.labels[?key].orValue(''))
        + variables.controllers.map(owner, owner.name == variables.job, owner.uid)).filter(attempt, attempt != '')
    - name: sharedEnv
      expression: >-
        [dyn({'name': 'FR_EXPORTER_TRAINING_JOB', 'value': string(variables.job)})]
        + {{ include "fr-exporter.cel" (include "fr-exporter.sharedEnv" $parts | fromYamlArray) }}

    # What the pod's own containers get.
    - name: probeEnv
      expression: >-
        variables.sharedEnv + (size(variables.attempts) == 0 ? [] :
        [dyn({'name': 'FR_EXPORTER_ATTEMPT', 'value': string(variables.attempts[0])})])
    - name: recorderEnv
      expression: >-
        {{ include "fr-exporter.cel" (include "fr-exporter.recorderEnv" $parts | fromYamlArray) }}
    # Variables that settle the same thing. If a container sets one, we set none, or ours could outrank it.
    - name: synonyms
      expression: >-
        [['TORCH_FR_BUFFER_SIZE', 'TORCH_NCCL_TRACE_BUFFER_SIZE'], ['TORCH_NCCL_DUMP_ON_TIMEOUT'],
        ['TORCH_FR_DUMP_TEMP_FILE', 'TORCH_NCCL_DEBUG_INFO_TEMP_FILE', 'TORCH_FR_DUMP_DYNAMIC_FILE_NAME', 'FR_EXPORTER_DUMP_DIR']]
    - name: mounts
      expression: >-
        {{ include "fr-exporter.cel" (include "fr-exporter.trainerMounts" $parts | fromYamlArray) }}
    - name: pythonLib
      expression: object.metadata.?annotations[?'fr-exporter/python-lib'].orValue('')
    - name: namedMounts
      expression: >-
        !variables.pythonLib.matches('^(/[A-Za-z0-9_+-][A-Za-z0-9_.+-]*)+/?$') ? [] :
        {{ toJson .Values.sidecar.pythonVersions }}.map(version, dyn({'name': dyn('fr-exporter-probe'), 'readOnly': dyn(true),
        'mountPath': dyn((variables.pythonLib + '/python').replace('//', '/') + version.replace('.', '') + '.zip')}))
    # The containers that get the probe through PYTHONPATH, which any Python reads. Only a shell in front of the
    # command can add to the image's own value. Without a command, there is only the container's `env` to add to.
    - name: attachTo
      expression: object.metadata.?annotations[?'fr-exporter/attach-to'].orValue('').split(',').map(name, name.trim())
    - name: shell
      expression: >-
        ['/bin/sh', '-c', 'export PYTHONPATH=/fr-exporter/probe${PYTHONPATH:+:$PYTHONPATH}; exec "$@"', 'fr-exporter']

    # The sidecar follows a trainer that names its own job or folders, onto the volumes that hold them.
    - name: trainer
      expression: >-
        (object.spec.containers.filter(c, c.?env.orValue([]).exists(e, e.name.startsWith('FR_EXPORTER_')))
        + object.spec.containers)[0]
    - name: followedEnv
      expression: >-
        variables.trainer.?env.orValue([]).filter(e, variables.sharedEnv.exists(ours, ours.name == e.name))
    - name: followedMounts
      expression: >-
        variables.trainer.?volumeMounts.orValue([]).filter(m, !has(m.subPathExpr)
        && !m.mountPath.startsWith('/fr-exporter') && variables.followedEnv.exists(e,
        (e.?value.orValue('') + '/').startsWith((m.mountPath + '/').replace('//', '/'))))
        .map(m, dyn({'name': dyn(m.name), 'mountPath': dyn(m.mountPath), 'subPath': dyn(m.?subPath.orValue('')),
        'readOnly': dyn(!variables.followedEnv.exists(e,
        e.name == 'FR_EXPORTER_STATS_DIR' && e.?value.orValue('').startsWith(m.mountPath)))}))
    - name: sidecarEnv
      expression: >-
        variables.sharedEnv.filter(ours, !variables.followedEnv.exists(e, e.name == ours.name)) + variables.followedEnv
        + (variables.followedEnv.exists(e, e.name == 'FR_EXPORTER_DUMP_DIR') ?
        [dyn({'name': 'FR_EXPORTER_LOCAL_RANKS_ONLY', 'value': 'true'})] : [])
        + {{ include "fr-exporter.cel" $sidecar.env }}.filter(ours, !variables.sharedEnv.exists(e, e.name == ours.name))

    # The QoS class. A pod with resources of its own has its class from them, and our requests might not fit in them.
    - name: everyContainer
      expression: object.spec.containers + object.spec.?initContainers.orValue([])
    - name: bestEffort
      expression: >-
        variables.everyContainer.all(c, ['cpu', 'memory'].all(kind,
        [c.?resources.requests[?kind].orValue('0'), c.?resources.limits[?kind].orValue('0')] == ['0', '0']))
    - name: guaranteed
      expression: >-
        variables.everyContainer.all(c, ['cpu', 'memory'].all(kind, c.?resources.limits[?kind].orValue('0') != '0'
        && quantity(c.resources.limits[kind]) == quantity(c.?resources.requests[?kind].orValue('0'))))
    - name: resources
      expression: >-
        variables.bestEffort || size(object.spec.?resources.orValue({})) > 0 ? dyn({}) :
        variables.guaranteed ? {{ include "fr-exporter.cel" (dict "requests" $limits "limits" $limits) }} :
        {{ include "fr-exporter.cel" .Values.sidecar.resources }}
    - name: slot
      expression: size(object.spec.?initContainers.orValue([]))

  # In order: volumes; our containers, after the pod's own init containers; each container's variables and mounts.
  # - Our variables go first, so that the pod's can refer to them.
  # - envFrom may hold recorder settings that ours would outrank. The probe sees them, and sets what is missing.
  # - A mount inside another volume could fail, or leave a folder on it, so only the annotation puts one there.
  # - On OpenShift we name no user, unless the pod may run as root and does: we would inherit that, and not start.
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |-
          (has(object.spec.volumes) ? [] : [JSONPatch{op: 'add', path: '/spec/volumes', value: []}])
          + {{ include "fr-exporter.cel" (include "fr-exporter.volumes" $parts | fromYamlArray) }}
            .map(volume, JSONPatch{op: 'add', path: '/spec/volumes/-', value: volume})
          + (has(object.spec.initContainers) ? [] : [JSONPatch{op: 'add', path: '/spec/initContainers', value: []}])
          + [
            JSONPatch{op: 'add', path: '/spec/initContainers/-', value: {{ include "fr-exporter.cel" (omit $prepare "resources") }}},
            JSONPatch{op: 'add', path: '/spec/initContainers/-', value: {{ include "fr-exporter.cel" (omit $sidecar "resources" "env") }}},
            JSONPatch{op: 'add', path: '/spec/initContainers/%d/resources'.format([variables.slot]), value: variables.resources},
            JSONPatch{op: 'add', path: '/spec/initContainers/%d/resources'.format([variables.slot + 1]), value: variables.resources},
            JSONPatch{op: 'add', path: '/spec/initContainers/%d/env'.format([variables.slot + 1]), value: variables.sidecarEnv}
          ]
          + variables.followedMounts.map(mount,
            JSONPatch{op: 'add', path: '/spec/initContainers/%d/volumeMounts/-'.format([variables.slot + 1]), value: mount})
          + object.spec.containers.transformList(at, c, JSONPatch{op: 'add', path: '/spec/containers/%d/env'.format([at]), value:
            variables.probeEnv.filter(ours, !c.?env.orValue([]).exists(e, e.name == ours.name))
            + variables.recorderEnv.filter(ours, !has(c.envFrom) && !variables.synonyms.exists(names,
              ours.name in names && c.?env.orValue([]).exists(e, e.name in names)))
            + c.?env.orValue([])})
          + object.spec.containers.transformList(at, c, JSONPatch{op: 'add', path: '/spec/containers/%d/volumeMounts'.format([at]), value:
            c.?volumeMounts.orValue([])
            + variables.mounts.filter(ours, (size(variables.namedMounts) == 0 || !ours.mountPath.endsWith('.zip'))
              && !c.?volumeMounts.orValue([]).exists(m, (ours.mountPath + '/').startsWith((m.mountPath + '/').replace('//', '/'))))
            + variables.namedMounts.filter(ours, !c.?volumeMounts.orValue([]).exists(m, m.mountPath == ours.mountPath))})
          + object.spec.containers.transformList(at, c, c.name in variables.attachTo, size(c.?command.orValue([])) > 0 ?
            JSONPatch{op: 'add', path: '/spec/containers/%d/command'.format([at]), value: variables.shell + c.command} :
            JSONPatch{op: 'add', path: '/spec/containers/%d/env/-'.format([at]), value: {'name': 'PYTHONPATH', 'value':
              '/fr-exporter/probe' + (has(c.envFrom) || c.?env.orValue([]).exists(e, e.name == 'PYTHONPATH') ? ':$(PYTHONPATH)' : '')}})
          {{- with .Values.image.pullSecrets }}
          + (has(object.spec.imagePullSecrets) ? [] : [JSONPatch{op: 'add', path: '/spec/imagePullSecrets', value: []}])
          + {{ toJson . }}.filter(name, !object.spec.?imagePullSecrets.orValue([]).exists(secret, secret.?name.orValue('') == name))
            .map(name, JSONPatch{op: 'add', path: '/spec/imagePullSecrets/-', value: {'name': name}})
          {{- end }}
          {{- if include "fr-exporter.openshift" . }}
          + (object.spec.?securityContext.runAsUser.orValue(1) != 0 ? [] : [variables.slot, variables.slot + 1].map(at,
            JSONPatch{op: 'add', path: '/spec/initContainers/%d/securityContext/runAsUser'.format([at]), value: 65532}))
          {{- end }}
          {{- if .Values.scrapeAnnotations }}
          + (has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}])
          + (object.metadata.?annotations.orValue({}).exists(key, key.startsWith('prometheus.io/')) ? [] :
            {{ include "fr-exporter.scrapeAnnotations" . | fromYaml | toJson }}.transformList(key, text,
              JSONPatch{op: 'add', path: '/metadata/annotations/' + jsonpatch.escapeKey(key), value: text}))
          {{- end }}
{{- end }}
